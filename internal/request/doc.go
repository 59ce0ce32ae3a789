// Package request handles requests to an API server: retries, paging, polling,
// reviews, raw reads, and the advice that goes with a failure.
package request

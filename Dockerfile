FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /karmada-bootstrap ./cmd/karmada-bootstrap

# The program is static, and trusts only the CA in its kubeconfig.
FROM scratch
COPY --from=build /karmada-bootstrap /karmada-bootstrap
USER 65532:65532
ENTRYPOINT ["/karmada-bootstrap"]

# For those who build with a container engine. `make image` makes the same image without one.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /rootfs/karmada-bootstrap ./cmd/karmada-bootstrap
# join saves credentials here when it cannot write them where it was told to.
RUN mkdir -m 1777 /rootfs/tmp

# The program is static, and trusts only the CA in its kubeconfig.
FROM scratch
COPY --from=build /rootfs/ /
USER 65532:65532
ENTRYPOINT ["/karmada-bootstrap"]

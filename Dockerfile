# docs/install.md says how to run the image.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/silo ./cmd/silo \
    && mkdir /out/data

# Unlike scratch, this has the time zones that TZ needs for deleteWhen.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/silo /usr/local/bin/silo
COPY LICENSE /usr/share/doc/silo/LICENSE
# A new volume takes its owner from this directory.
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
VOLUME /data
EXPOSE 9876 10911
ENTRYPOINT ["/usr/local/bin/silo"]
# Remoting clients dial the advertised address, not the one that they were given. This
# one serves those on the host, with both ports published under their own numbers.
# gRPC clients need only one of the ports, under any number.
CMD ["serve", "/data", "--listen=0.0.0.0:10911", "--namesrv-listen=0.0.0.0:9876", "--advertise=127.0.0.1"]

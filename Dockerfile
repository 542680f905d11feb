# The builder runs natively and cross-compiles, so no platform needs emulation.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETOS TARGETARCH VERSION
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache \
    GOOS=$TARGETOS GOARCH=$TARGETARCH VERSION=$VERSION hack/image-tree.sh /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV PATH=/usr/local/kubebuilder/bin HOME=/tmp KUBECONFIG=/dev/shm/kubeconfig
EXPOSE 6443
HEALTHCHECK --interval=5s --start-period=60s CMD ["envtest-gc", "status"]
ENTRYPOINT ["envtest-gc"]
# /dev/shm is empty at each start, so a restart after a kill finds no stale kubeconfig.
CMD ["up", "--bind-address=0.0.0.0", "--port=6443", "--write-kubeconfig=/dev/shm/kubeconfig"]

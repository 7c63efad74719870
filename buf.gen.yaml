# `npm run proto` writes the option's code for the package, and a service for the tests.
version: v2
plugins:
  - local: protoc-gen-es
    out: src/adapters/grpc
    types: [onceward.v1]
    opt: [target=ts, import_extension=js]
  - local: protoc-gen-es
    out: test/grpc/generated
    opt: [target=ts, import_extension=js]

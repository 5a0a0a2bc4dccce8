name: Tools
description: The languages that the packages and the SDK suites need, beside Rust

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        # The old SDK's AMQP library, uamqp, has wheels for it.
        python-version: "3.11"
    - uses: actions/setup-node@v4
      with:
        node-version: 22
    - uses: actions/setup-java@v4
      with:
        distribution: temurin
        java-version: 17
    - uses: actions/setup-go@v5
      with:
        go-version-file: scenarios/sdks/go/go.mod
        cache-dependency-path: scenarios/sdks/go/go.sum
    - uses: actions/setup-dotnet@v4
      with:
        dotnet-version: 8

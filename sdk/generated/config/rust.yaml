generatorName: rust
additionalProperties:
  packageName: ramet

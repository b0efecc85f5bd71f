generatorName: ruby
additionalProperties:
  gemName: ramet
  moduleName: Ramet
  enumUnknownDefaultCase: true

generatorName: php
additionalProperties:
  invokerPackage: Ramet
  composerPackageName: ramet/ramet
  enumUnknownDefaultCase: true

generatorName: kotlin
library: jvm-okhttp4
additionalProperties:
  groupId: ramet
  artifactId: ramet-kotlin
  packageName: ramet
  serializationLibrary: moshi
  enumUnknownDefaultCase: true
  omitGradleWrapper: true

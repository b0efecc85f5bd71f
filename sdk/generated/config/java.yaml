generatorName: java
# The library native would upload a file's name in place of its content.
library: okhttp-gson
additionalProperties:
  groupId: ramet
  artifactId: ramet-java
  invokerPackage: ramet
  apiPackage: ramet.api
  modelPackage: ramet.model
  openApiNullable: false
  disallowAdditionalPropertiesIfNotPresent: false
  # An empty list is not the same as none: allow=[] lets nothing out.
  containerDefaultToNull: true
  enumUnknownDefaultCase: true
  hideGenerationTimestamp: true

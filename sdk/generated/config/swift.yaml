generatorName: swift6
additionalProperties:
  projectName: Ramet
  responseAs: AsyncAwait
  mapFileBinaryToData: true
  enumUnknownDefaultCase: true

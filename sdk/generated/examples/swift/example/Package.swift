// swift-tools-version:6.0
// This has a folder of its own, since two packages may not both lie in one named swift.
import PackageDescription

let package = Package(
    name: "example",
    platforms: [.macOS(.v12)],
    dependencies: [.package(name: "Ramet", path: "../../../../../.build/clients/swift")],
    targets: [.executableTarget(name: "example", dependencies: ["Ramet"], path: "Sources")]
)

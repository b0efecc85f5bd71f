module ramet/sdk/go

go 1.24

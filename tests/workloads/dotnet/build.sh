#!/bin/sh
# usage: DOTNET_ROOT=SDK sh build.sh
# Calls the compiler directly, so that there is no NuGet restore and no build server.
set -eu
set -- "$DOTNET_ROOT"/shared/Microsoft.NETCore.App/*
"$DOTNET_ROOT/dotnet" "$DOTNET_ROOT"/sdk/*/Roslyn/bincore/csc.dll -nologo -optimize \
    -warn:9999 -warnaserror -out:hot.dll Hot.cs \
    -r:"$1/System.Private.CoreLib.dll" -r:"$1/System.Runtime.dll" -r:"$1/System.Console.dll"
printf '{"runtimeOptions":{"framework":{"name":"Microsoft.NETCore.App","version":"%s"}}}\n' \
    "${1##*/}" >hot.runtimeconfig.json

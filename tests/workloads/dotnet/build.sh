#!/bin/sh
# usage: DOTNET_ROOT=SDK sh build.sh NAME [OPTION...]
# Makes NAME.dll of NAME.cs. It calls the compiler directly, so there is no NuGet restore and no build server.
set -eu
name=$1
shift
for reference in "$DOTNET_ROOT"/packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll; do
    set -- "$@" "-r:$reference"
done
version=$(basename "$DOTNET_ROOT"/shared/Microsoft.NETCore.App/*)
printf '{"runtimeOptions":{"framework":{"name":"Microsoft.NETCore.App","version":"%s"}}}\n' \
    "$version" >"$name.runtimeconfig.json"
exec "$DOTNET_ROOT/dotnet" "$DOTNET_ROOT"/sdk/*/Roslyn/bincore/csc.dll -nologo -optimize \
    -warn:9999 -warnaserror "-out:$name.dll" "$name.cs" "$@"

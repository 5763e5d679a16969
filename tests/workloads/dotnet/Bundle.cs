// usage: dotnet Bundle.dll HOST NAME
// Puts NAME.dll and the whole framework into the program single/NAME, as `dotnet publish` would.
using System;
using System.IO;
using System.Linq;
using System.Runtime.InteropServices;
using Microsoft.NET.HostModel.AppHost;
using Microsoft.NET.HostModel.Bundle;

static class Bundle {
    static void Main(string[] arguments) {
        string name = arguments[1], settings = name + ".runtimeconfig.json";
        HostWriter.CreateAppHost(arguments[0], name, name + ".dll");
        File.WriteAllText(settings, "{\"runtimeOptions\":{\"includedFrameworks\":[{\"name\":\"Microsoft.NETCore.App\",\"version\":\"" + Environment.Version + "\"}]}}");
        var framework = Directory.GetFiles(RuntimeEnvironment.GetRuntimeDirectory(), "*.dll");
        var files = framework.Concat(new[] { name, name + ".dll", settings });
        var bundler = new Bundler(name, "single", targetFrameworkVersion: Environment.Version);
        bundler.GenerateBundle(files.Select(path => new FileSpec(Path.GetFullPath(path), Path.GetFileName(path))).ToList());
    }
}

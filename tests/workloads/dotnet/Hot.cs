// usage: dotnet hot.dll CPU_SECONDS
using System;
using System.Runtime.CompilerServices;

static class Hot {
    [MethodImpl(MethodImplOptions.NoInlining)]
    static int hot_a(int n, int x) {
        for (int i = 0; i < n; i++) x = (x * 1103515245 + 12345) ^ (x >>> 7);
        return x;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int hot_b(int n, int x) {
        for (int i = 0; i < n; i++) x = (x * 1103515245 + 54321) ^ (x >>> 7);
        return x;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int driver(double seconds) {
        double end = Environment.CpuUsage.TotalTime.TotalSeconds + seconds;
        int x = 1;
        while (Environment.CpuUsage.TotalTime.TotalSeconds < end) x = hot_b(1000000, hot_a(3000000, x));
        return x;
    }

    static void Main(string[] arguments) {
        Console.WriteLine("START " + Environment.ProcessId);
        driver(double.Parse(arguments[0]));
    }
}

// usage: dotnet Hot.dll CPU_SECONDS
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

static class Hot {
    // Microseconds of CPU time.
    [DllImport("libc")]
    static extern long clock();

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
        double end = clock() + seconds * 1e6;
        int x = 1;
        while (clock() < end) x = hot_b(1000000, hot_a(3000000, x));
        return x;
    }

    static void Main(string[] arguments) {
        Console.WriteLine("START " + Environment.ProcessId);
        driver(double.Parse(arguments[0]));
    }
}

// usage: dotnet Churn.dll GENERATIONS MILLISECONDS
// Makes a method, runs it, and has it collected, so that the next takes its memory. The thread bears the
// method's name. This goes on from the start, and for so many generations after a line of input.
// Only those later ones have assemblies: .NET may crash if it unloads one while it lists its code.
using System;
using System.Diagnostics;
using System.IO;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Threading;

static class Churn {
    static volatile int left = int.MaxValue;

    static void Emit(ILGenerator code) {
        Label again = code.DefineLabel();
        code.MarkLabel(again);
        code.Emit(OpCodes.Ldarg_0);
        code.Emit(OpCodes.Ldc_I4_3);
        code.Emit(OpCodes.Mul);
        code.Emit(OpCodes.Ldc_I4_1);
        code.Emit(OpCodes.Add);
        code.Emit(OpCodes.Ldc_I4, 100003);
        code.Emit(OpCodes.Rem);
        code.Emit(OpCodes.Dup);
        code.Emit(OpCodes.Starg_S, (byte)0);
        code.Emit(OpCodes.Ldc_I4_1);
        code.Emit(OpCodes.Bne_Un, again);
        code.Emit(OpCodes.Ldarg_0);
        code.Emit(OpCodes.Ret);
    }

    // The two kinds of code that the runtime frees.
    static MethodInfo Make(string name, bool inAssembly) {
        Type[] parameters = { typeof(int) };
        if (!inAssembly) {
            var method = new DynamicMethod(name, typeof(int), parameters);
            Emit(method.GetILGenerator());
            return method;
        }
        var assembly = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Made"), AssemblyBuilderAccess.RunAndCollect);
        TypeBuilder type = assembly.DefineDynamicModule("Made").DefineType("Made");
        Emit(type.DefineMethod(name, MethodAttributes.Public | MethodAttributes.Static, typeof(int), parameters).GetILGenerator());
        return type.CreateType().GetMethod(name);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Live(int generation, bool inAssembly, double milliseconds) {
        string name = "job" + generation;
        File.WriteAllText("/proc/thread-self/comm", name);
        var job = Make(name, inAssembly).CreateDelegate<Func<int, int>>();
        for (var clock = Stopwatch.StartNew(); clock.Elapsed.TotalMilliseconds < milliseconds;) job(1);
    }

    static void Main(string[] arguments) {
        var thread = new Thread(() => {
            for (int generation = 0; Interlocked.Decrement(ref left) > 0; generation++) {
                Live(generation, generation % 4 == 0 && left < int.Parse(arguments[0]), double.Parse(arguments[1]));
                GC.Collect();
                GC.WaitForPendingFinalizers();
                if (generation == 20) Console.WriteLine("START " + Environment.ProcessId);
            }
        });
        thread.Start();
        Console.ReadLine();
        left = int.Parse(arguments[0]);
        thread.Join();
        Console.WriteLine("DONE");
        Console.ReadLine();
    }
}

// usage: java FLAGS Tiers CPU_SECONDS
// Compiled code calls the interpreter, on a stack that is littered with old return addresses.
import java.lang.management.ManagementFactory;

final class Tiers {
    static volatile long sink;

    static long litter(int calls) {
        return calls == 0 ? sink : 1 + litter(calls - 1);
    }

    // The interpreter moves its return address down by one word for each local.
    static long interpreted(int turns) {
        long a = 1, b = 2, c = 3;
        for (int turn = 0; turn < turns; turn++) a += b ^ c++;
        return a;
    }

    // It keeps many values across the call, so its frame is large.
    static long inner(int turns) {
        long a = sink, b = sink, c = sink, d = sink, e = sink, f = sink, g = sink, h = sink;
        return interpreted(turns) + a * b + c * d + e * f + g * h;
    }

    static long middle(int turns) {
        return inner(turns) + 1;
    }

    static long outer(int turns) {
        return middle(turns) + 1;
    }

    public static void main(String[] arguments) {
        var clock = ManagementFactory.getThreadMXBean();
        long end = clock.getCurrentThreadCpuTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        while (clock.getCurrentThreadCpuTime() < end) sink = litter(50) + outer(50000);
    }
}

// usage: java FLAGS Hot CPU_SECONDS
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

final class Hot {
    static final ThreadMXBean CLOCK = ManagementFactory.getThreadMXBean();
    static volatile int sink;

    static int hot_a(int n, int x) {
        for (int i = 0; i < n; i++) x = (x * 1103515245 + 12345) ^ (x >>> 7);
        return x;
    }

    static int hot_b(int n, int x) {
        for (int i = 0; i < n; i++) x = (x * 1103515245 + 54321) ^ (x >>> 7);
        return x;
    }

    static int driver(double seconds) {
        long end = CLOCK.getCurrentThreadCpuTime() + (long) (seconds * 1e9);
        int x = 1;
        while (CLOCK.getCurrentThreadCpuTime() < end) x = hot_b(1000000, hot_a(3000000, x));
        return x;
    }

    public static void main(String[] arguments) {
        System.out.println("START " + ProcessHandle.current().pid());
        sink = driver(Double.parseDouble(arguments[0]));
    }
}

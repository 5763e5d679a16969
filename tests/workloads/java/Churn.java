// usage: java Churn GENERATIONS MILLISECONDS
// Loads a class, runs it, and has it unloaded, so that the next takes its memory and its place in the code
// cache. The thread's name has the numbers in the names of the class, of its methods and of its file.
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.function.IntUnaryOperator;

final class Churn extends ClassLoader implements Runnable {
    static String template;
    static int generations;
    static double milliseconds;
    static volatile int sink;

    IntUnaryOperator make(int type, int method, int file) throws Exception {
        String text = template.replace("Job000", String.format("Job%03d", type))
            .replace("outer000", String.format("outer%03d", method))
            .replace("inner000", String.format("inner%03d", method))
            .replace("Churn.java", String.format("Fi%03d.java", file));
        byte[] bytes = text.getBytes(StandardCharsets.ISO_8859_1);
        java.lang.reflect.Constructor<?> maker = defineClass(null, bytes, 0, bytes.length).getDeclaredConstructor();
        maker.setAccessible(true);
        return (IntUnaryOperator) maker.newInstance();
    }

    static void live(int generation) throws Exception {
        // Two generations in a row often differ in one name alone.
        int type = (generation + 2) / 3;
        int method = (generation + 1) / 3;
        int file = type;
        Thread.currentThread().setName(type + " " + method + " " + file);
        IntUnaryOperator job = new Churn().make(type, method, file);
        long end = System.nanoTime() + (long) (milliseconds * 1e6 * (generation % 4 == 0 ? 4 : 1));
        while (System.nanoTime() < end) {
            sink = job.applyAsInt(sink);
        }
    }

    public void run() {
        try {
            for (int generation = 0; generation < generations; generation++) {
                live(generation);
                System.gc();
            }
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
    }

    public static void main(String[] arguments) throws Exception {
        generations = Integer.parseInt(arguments[0]);
        milliseconds = Double.parseDouble(arguments[1]);
        String folder = System.getProperty("java.class.path");
        template = new String(Files.readAllBytes(Paths.get(folder, "Job000.class")), StandardCharsets.ISO_8859_1);
        System.out.println("START " + Files.readSymbolicLink(Paths.get("/proc/self")));
        System.in.read(new byte[64]);
        // The JVM gives the kernel the names of its own threads only.
        Thread thread = new Thread(new Churn());
        thread.start();
        thread.join();
        System.out.println("DONE");
        System.in.read(new byte[64]);
    }
}

final class Job000 implements IntUnaryOperator {
    static int inner000(int x) {
        return Long.toString(x & 0xffff).hashCode();
    }

    static int outer000(int x) {
        for (int turn = 0; turn < 20; turn++) {
            x = x * 31 + inner000(x);
        }
        return x;
    }

    public int applyAsInt(int x) {
        return outer000(x);
    }
}

// usage: java Calls SECONDS
// Makes calls in every way that HotSpot has. The line of each call names its callee, and no two methods
// that are not overrides share a name, so a stack can be checked against this file.
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.function.IntUnaryOperator;
import java.util.zip.Deflater;

final class Calls {
    static final Object LOCK = new Object();
    static final Shape[] SHAPES = {new Dot(), new Line(), new Ring()};
    static final byte[] BYTES = new byte[4096];
    static volatile int sink;
    static volatile Object kept;

    interface Shape {
        int area(int x);
    }

    static final class Dot implements Shape {
        public int area(int x) {
            return x + 1;
        }
    }

    static final class Line implements Shape {
        public int area(int x) {
            return leaf(x, 3);
        }
    }

    static final class Ring implements Shape {
        public int area(int x) {
            return größe(x);
        }
    }

    static int leaf(int x, int turns) {
        for (int turn = 0; turn < turns; turn++) {
            x = (x * 1103515245 + 12345) ^ (x >>> 7);
        }
        return x;
    }

    static int größe(int x) {
        return leaf(x, 9) + 1;
    }

    static int descend(int depth) {
        if (depth == 0) {
            return leaf(sink, 500);
        }
        return descend(depth - 1) + 1;
    }

    static int dispatch(int x) {
        for (int turn = 0; turn < 90; turn++) {
            x += SHAPES[turn % 3].area(x);
        }
        return x;
    }

    static int throughLambda(int x) {
        IntUnaryOperator operator = Calls::applied;
        return operator.applyAsInt(x); // applied
    }

    static int applied(int x) {
        return leaf(x, 300);
    }

    static int throughReflection(Method method) throws Exception {
        return (Integer) method.invoke(null); // reflected
    }

    static int reflected() {
        return leaf(sink, 300);
    }

    static int fail(int x) {
        throw new IllegalStateException("as planned");
    }

    static int recover(int x) {
        try {
            return fail(x);
        } catch (IllegalStateException expected) {
            return x + 1;
        }
    }

    static int allocate(int x) {
        byte[] copy = new byte[BYTES.length];
        System.arraycopy(BYTES, 0, copy, 0, copy.length);
        kept = copy;
        return copy[x & 255];
    }

    static int compress(Deflater deflater) {
        deflater.reset();
        deflater.setInput(BYTES, 0, 64);
        deflater.finish();
        return deflater.deflate(new byte[128]);
    }

    static int contend(int x) {
        synchronized (LOCK) {
            return leaf(x, 100);
        }
    }

    // Each new phase takes a branch that the compiler has left out, so its frames are deoptimized.
    static int surprise(int x, long phase) {
        switch ((int) (phase % 8)) {
            case 0: return leaf(x, 50);
            case 1: return leaf(x, 51) + 1;
            case 2: return leaf(x, 52) + 2;
            case 3: return größe(x) + 3;
            case 4: return descend(2) + 4;
            case 5: return applied(x) + 5;
            default: return x;
        }
    }

    static void drive(double seconds) throws Exception {
        Method method = Calls.class.getDeclaredMethod("reflected");
        Deflater deflater = new Deflater();
        long start = System.nanoTime();
        double done = 0;
        for (int x = 1, turn = 0; done < 1; turn++) {
            x += descend(40);
            x += dispatch(x);
            x += throughLambda(x);
            x += throughReflection(method);
            x += allocate(x);
            x += contend(x);
            x += surprise(x, (long) (done * 8));
            x += turn % 8 == 0 ? recover(x) : 0;
            x += turn % 16 == 0 ? compress(deflater) : 0;
            sink = x;
            done = (System.nanoTime() - start) / (seconds * 1e9);
        }
    }

    static final class Worker implements Runnable {
        double seconds;

        public void run() {
            try {
                drive(seconds);
            } catch (Exception error) {
                throw new AssertionError(error);
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        Worker worker = new Worker();
        worker.seconds = Double.parseDouble(arguments[0]);
        System.out.println("START " + Files.readSymbolicLink(Paths.get("/proc/self")));
        System.in.read(new byte[64]);
        Thread thread = new Thread(worker);
        thread.start();
        worker.run();
        thread.join();
        // It stays until it is told, as a server would.
        System.out.println("DONE");
        System.in.read(new byte[64]);
    }
}

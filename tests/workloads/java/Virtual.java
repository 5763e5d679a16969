// usage: java Virtual SECONDS
// Virtual threads that give way deep in their stacks, so that their frames are moved to the heap and back.
import java.nio.file.Files;
import java.nio.file.Paths;

final class Virtual {
    static volatile int sink;
    static volatile boolean isOver;

    static void spin() {
        for (int turn = 0; turn < 20000; turn++) {
            sink = sink * 31 + turn;
        }
    }

    static void left(int depth) {
        if (depth > 0) {
            left(depth - 1);
        } else {
            Thread.yield();
        }
        spin();
    }

    static void right(int depth) {
        if (depth > 0) {
            right(depth - 1);
        } else {
            Thread.yield();
        }
        spin();
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("START " + Files.readSymbolicLink(Paths.get("/proc/self")));
        System.in.read(new byte[64]);
        Thread.startVirtualThread(() -> { while (!isOver) left(30); });
        Thread.startVirtualThread(() -> { while (!isOver) right(30); });
        Thread.sleep((long) (Double.parseDouble(arguments[0]) * 1000));
        isOver = true;
        System.out.println("DONE");
        System.in.read(new byte[64]);
    }
}

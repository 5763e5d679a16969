import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.FileOutputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.locks.LockSupport;

/** usage: java Server BACKEND_PORT. Each path of this HTTP server waits for one thing. */
public final class Server {
    private static final Object ACCOUNTS = new Object();
    private static int backendPort;
    private static int balance;

    private Server() {}

    static void take_lock() {
        synchronized (ACCOUNTS) {
            balance++;
        }
    }

    static void ask_backend() throws IOException {
        try (Socket backend = new Socket(InetAddress.getLoopbackAddress(), backendPort)) {
            backend.getOutputStream().write('\n');
            backend.getInputStream().read();
        }
    }

    static void write_journal() throws IOException {
        try (FileOutputStream journal = new FileOutputStream("journal-" + System.identityHashCode(Thread.currentThread()))) {
            for (int turn = 0; turn < 100; turn++) {
                journal.write(new byte[4096]);
                journal.getFD().sync();
            }
        }
    }

    static void housekeeping() {
        while (true) {
            synchronized (ACCOUNTS) {
                LockSupport.parkNanos(50_000_000);
            }
            LockSupport.parkNanos(1_000_000);
        }
    }

    static void stuck() {
        try {
            new CountDownLatch(1).await();
        } catch (InterruptedException interruption) {
            Thread.currentThread().interrupt();
        }
    }

    static void handle(HttpExchange exchange) throws IOException {
        switch (exchange.getRequestURI().getPath()) {
            case "/lock" -> take_lock();
            case "/socket" -> ask_backend();
            default -> write_journal();
        }
        exchange.sendResponseHeaders(204, -1);
        exchange.close();
    }

    public static void main(String[] arguments) throws IOException {
        backendPort = Integer.parseInt(arguments[0]);
        ((ThreadPoolExecutor) Executors.newFixedThreadPool(8)).prestartAllCoreThreads();
        new Thread(Server::housekeeping).start();
        new Thread(Server::stuck).start();
        HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        server.setExecutor(Executors.newFixedThreadPool(2, work -> new Thread(work, "request")));
        server.createContext("/", Server::handle);
        server.start();
        System.out.println("PORT " + server.getAddress().getPort());
    }
}

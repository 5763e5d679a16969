// Spins below 50 frames, for as many seconds as each line of input says.
// It then prints the percentage by which interruptions have lengthened its loop.
import java.io.BufferedReader;
import java.io.InputStreamReader;

final class Interrupted {
    // In nanoseconds. A turn of the loop only reads the clock.
    static final long LONGEST_TURN = 2000;

    static double spin(double seconds) {
        long start = System.nanoTime();
        long last = start;
        long lost = 0;
        while (last < start + seconds * 1e9) {
            long now = System.nanoTime();
            lost += now - last > LONGEST_TURN ? now - last : 0;
            last = now;
        }
        return 100.0 * lost / (last - start - lost);
    }

    // Neighbours differ, so the sampler cannot take one's stamp for the next. All stay interpreted.
    static double even(int depth, double seconds) {
        return depth == 0 ? spin(seconds) : odd(depth - 1, seconds);
    }

    static double odd(int depth, double seconds) {
        return even(depth - 1, seconds);
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        String line;
        for (int number = 0; (line = input.readLine()) != null; number++) {
            System.out.println("LOST " + number + " " + even(50, Double.parseDouble(line)));
        }
    }
}

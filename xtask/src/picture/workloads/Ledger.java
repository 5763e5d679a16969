import java.io.File;

/** A service that spends its time settling accounts. It makes the file `warm` once it is compiled. */
public class Ledger {
    static final long[] accounts = new long[1 << 16];

    static void settle(long day) {
        for (int i = 1; i < accounts.length; i++) accounts[i] = (accounts[i - 1] * 31 + day) % 1000003;
    }

    static long audit() {
        long sum = 0;
        for (long balance : accounts) sum = sum * 33 ^ balance;
        return sum;
    }

    public static void main(String[] arguments) throws Exception {
        for (long day = 0; ; day++) {
            settle(day);
            accounts[0] = audit() & 0xffff;
            if (day % 20 == 0) Thread.sleep(15);
            if (day == 6000) new File("warm").createNewFile();
        }
    }
}

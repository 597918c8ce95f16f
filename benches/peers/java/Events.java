import java.io.*;
import java.nio.file.*;

/** Writes the events of benches/suite/workload/groups.rs into two files, and prints the answer: GROUPS FOLDER. */
public class Events {
  static long draw(long index, long salt, long bound) {
    long bits = (index * 16 + salt + 1) * 0x9E3779B97F4A7C15L;
    bits = (bits ^ (bits >>> 30)) * 0xBF58476D1CE4E5B9L;
    bits = (bits ^ (bits >>> 27)) * 0x94D049BB133111EBL;
    return Long.remainderUnsigned(bits ^ (bits >>> 31), bound);
  }

  static long key(long group) { return group * 0x9E3779B97F4A7C15L & ((1L << 40) - 1); }

  public static void main(String[] args) throws IOException {
    int groups = Integer.parseInt(args[0]);
    var folder = Files.createDirectories(Path.of(args[1]));
    byte[] counts = new byte[groups];
    short[] totals = new short[groups];
    try (var first = Files.newBufferedWriter(folder.resolve("0.ndjson"));
        var second = Files.newBufferedWriter(folder.resolve("1.ndjson"))) {
      for (long index = 0; index < 2L * groups; index++) {
        int group = (int) (index < groups ? index : draw(index, 0, groups));
        long amount = draw(index, 1, 100);
        counts[group]++;
        totals[group] += amount;
        (index / 1000 % 2 == 0 ? first : second)
            .write("{\"ts\":1577836800000,\"k\":" + key(group) + ",\"amount\":" + amount + "}\n");
      }
    }
    long[] sums = {groups, 2L * groups, 0, 0, 0, 0};
    for (int group = 0; group < groups; group++) {
      if (counts[group] < 7) continue;
      sums[2]++;
      sums[3] += key(group);
      sums[4] += counts[group];
      sums[5] += totals[group];
    }
    System.out.println(java.util.Arrays.toString(sums));
  }
}

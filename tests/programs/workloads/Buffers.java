import java.nio.ByteBuffer;
import java.util.stream.IntStream;
import java.util.zip.CRC32;
import java.util.zip.Deflater;

/** Direct buffers, zlib state and the compiler's arenas come from malloc. */
public class Buffers {
    static long checksum(int seed) {
        ByteBuffer plain = ByteBuffer.allocateDirect(64 + seed * seed % 200_000);
        while (plain.remaining() >= Integer.BYTES)
            plain.putInt(plain.position() % seed);
        ByteBuffer packed = ByteBuffer.allocateDirect(plain.capacity() + 1024);

        Deflater deflater = new Deflater(Deflater.BEST_SPEED);
        deflater.setInput(plain.flip());
        deflater.finish();
        deflater.deflate(packed);
        deflater.end();

        CRC32 crc = new CRC32();
        crc.update(packed.flip());
        return crc.getValue();
    }

    public static void main(String[] arguments) {
        long sum = IntStream.rangeClosed(1, 1000).parallel().mapToLong(Buffers::checksum).sum();
        System.out.println("checksum " + sum);
    }
}

import java.util.LinkedHashMap;
import java.util.Map;

/** A cache of bounded size that turns over, as a service's does, if it gets enough requests. */
public class Sessions {
    public static void main(String[] arguments) {
        Map<String, long[]> cache = new LinkedHashMap<>() {
            @Override
            protected boolean removeEldestEntry(Map.Entry<String, long[]> eldest) {
                return size() > 20000;
            }
        };
        long sum = 0;
        for (int i = 0; i < Integer.parseInt(arguments[0]); i++)
            sum += cache.computeIfAbsent("user-" + i, key -> new long[256]).length;
        System.out.println(sum);
    }
}

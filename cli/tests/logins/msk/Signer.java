import java.lang.reflect.Constructor;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;

/**
 * Prints the payloads that aws-msk-iam-auth signs, one a line. The arguments are a key's id, its secret and a region,
 * and then pairs of a host and a session token, which may be empty.
 *
 * <p>It uses reflection so that it compiles without that library, and because the library's public ways in may ask
 * EC2's metadata address for a region.
 */
public final class Signer {
    private static final String INTERNALS = "software.amazon.msk.auth.iam.internals.";
    private static final String CREDENTIALS = "software.amazon.awssdk.auth.credentials.";

    private Signer() {
    }

    public static void main(String[] args) throws ReflectiveOperationException {
        Class<?> regions = Class.forName("software.amazon.awssdk.regions.Region");
        Object region = regions.getMethod("of", String.class).invoke(null, args[2]);
        Class<?> requests = Class.forName(INTERNALS + "AuthenticationRequestParams");
        Constructor<?> newRequest = requests.getDeclaredConstructor(
            String.class, String.class, Class.forName(CREDENTIALS + "AwsCredentials"), regions, String.class);
        Class<?> signers = Class.forName(INTERNALS + "AWS4SignedPayloadGenerator");
        Constructor<?> newSigner = signers.getDeclaredConstructor();
        Method sign = signers.getDeclaredMethod("signedPayload", requests);
        newRequest.setAccessible(true);
        newSigner.setAccessible(true);
        sign.setAccessible(true);

        for (int i = 3; i < args.length; i += 2) {
            Object key = key(args[0], args[1], args[i + 1]);
            Object request = newRequest.newInstance("2020_10_22", args[i], key, region, "java");
            byte[] payload = (byte[]) sign.invoke(newSigner.newInstance(), request);
            System.out.println(new String(payload, StandardCharsets.UTF_8));
        }
    }

    private static Object key(String id, String secret, String token) throws ReflectiveOperationException {
        if (token.isEmpty()) {
            return Class.forName(CREDENTIALS + "AwsBasicCredentials")
                .getMethod("create", String.class, String.class).invoke(null, id, secret);
        }
        return Class.forName(CREDENTIALS + "AwsSessionCredentials")
            .getMethod("create", String.class, String.class, String.class).invoke(null, id, secret, token);
    }
}

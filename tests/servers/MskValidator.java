import java.net.URI;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.util.*;
import java.util.stream.Collectors;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Stands in for MSK: accepts an unexpired kafka-cluster:Connect request that a dummy key signed for us-east-1. */
public class MskValidator implements AuthenticateCallbackHandler {
    static final String HOST = "kafka.us-east-1.amazonaws.com";
    static final Map<String, String> SECRETS = Map.of("testing", "testing", "role-key", "role-secret");

    record Token(String value, String principalName, Long startTimeMs, long lifetimeMs, Set<String> scope)
            implements OAuthBearerToken {}

    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> entries) {}

    public void close() {}

    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (!(callback instanceof OAuthBearerValidatorCallback validation)) {
                throw new UnsupportedCallbackException(callback);
            }
            try {
                Token token = validated(validation.tokenValue());
                System.out.println("MSK login of " + token.principalName());
                validation.token(token);
            } catch (Exception refusal) {
                System.out.println("MSK refusal: " + refusal);
                validation.error("invalid_token", null, null);
            }
        }
    }

    static Token validated(String value) throws Exception {
        URI url = new URI(new String(Base64.getUrlDecoder().decode(value), StandardCharsets.UTF_8));
        TreeMap<String, String> query = new TreeMap<>();
        for (String pair : url.getRawQuery().split("&")) {
            query.put(pair.split("=", 2)[0], pair.split("=", 2)[1]);
        }
        String signature = query.remove("X-Amz-Signature"), date = query.get("X-Amz-Date");
        query.remove("User-Agent");
        String key = URLDecoder.decode(query.get("X-Amz-Credential"), StandardCharsets.UTF_8).split("/")[0];
        String scope = date.substring(0, 8) + "/us-east-1/kafka-cluster/aws4_request";
        String sorted = query.entrySet().stream().map(Object::toString).collect(Collectors.joining("&"));
        String request = String.join("\n", "GET", "/", sorted, "host:" + HOST, "", "host", sha256(""));
        byte[] signed = ("AWS4" + SECRETS.get(key)).getBytes();
        for (String part : scope.split("/")) {
            signed = hmac(signed, part);
        }
        signed = hmac(signed, String.join("\n", "AWS4-HMAC-SHA256", date, scope, sha256(request)));
        long start = LocalDateTime.parse(date, DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmss'Z'"))
                .toEpochSecond(ZoneOffset.UTC) * 1000;
        long end = start + Long.parseLong(query.get("X-Amz-Expires")) * 1000;
        boolean connects = "kafka-cluster%3AConnect".equals(query.get("Action"));
        if (!connects || !SECRETS.containsKey(key) || !HexFormat.of().formatHex(signed).equals(signature)) {
            throw new SecurityException("wrong signature");
        }
        if (end < System.currentTimeMillis()) {
            throw new SecurityException("expired");
        }
        return new Token(value, key, start, end, Set.of());
    }

    static String sha256(String text) throws Exception {
        return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes()));
    }

    static byte[] hmac(byte[] key, String text) throws Exception {
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(text.getBytes());
    }
}

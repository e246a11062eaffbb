import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.*;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.connect.data.*;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.storage.Converter;

/** Writes records that were captured as JSON with schemas again, with another converter. Arguments: jobs, output. */
public class Convert {
  static final ObjectMapper JSON = new ObjectMapper();
  static final JsonConverter SCHEMAS = new JsonConverter();

  public static void main(String[] arguments) throws Exception {
    SCHEMAS.configure(Map.of(), false);
    List<Object> results = new ArrayList<>();
    for (JsonNode job : JSON.readTree(new File(arguments[0]))) {
      Converter keys = converter(job, true), values = converter(job, false);
      List<Object> records = new ArrayList<>();
      for (JsonNode record : job.get("records")) {
        String topic = record.get(0).asText();
        Headers headers = new RecordHeaders();
        byte[] key = convert(keys, topic, headers, record.get(1));
        byte[] value = convert(values, topic, headers, record.get(2));
        List<Object> added = new ArrayList<>();
        for (Header header : headers) added.add(Arrays.asList(header.key(), header.value()));
        records.add(Arrays.asList(key, value, added));
      }
      results.add(records);
    }
    JSON.writeValue(new File(arguments[1]), results);
    System.exit(0);
  }

  @SuppressWarnings("unchecked")
  static Converter converter(JsonNode job, boolean isKey) throws Exception {
    Converter converter = (Converter) Class.forName(job.get("class").asText()).getConstructor().newInstance();
    converter.configure(JSON.convertValue(job.get("settings"), Map.class), isKey);
    return converter;
  }

  static byte[] convert(Converter converter, String topic, Headers headers, JsonNode text) throws Exception {
    if (text.isNull()) return converter.fromConnectData(topic, headers, null, null);
    JsonNode message = JSON.readTree(text.asText());
    Schema schema = SCHEMAS.asConnectSchema(message.get("schema"));
    return converter.fromConnectData(topic, headers, schema, value(schema, message.get("payload")));
  }

  /** JsonConverter itself would read "NaN" as 0. */
  static Object value(Schema schema, JsonNode node) throws Exception {
    if (node == null || node.isNull()) return null;
    switch (schema.type()) {
      case STRUCT:
        Struct struct = new Struct(schema);
        for (Field field : schema.fields()) struct.put(field, value(field.schema(), node.get(field.name())));
        return struct;
      case ARRAY:
        List<Object> items = new ArrayList<>();
        for (JsonNode item : node) items.add(value(schema.valueSchema(), item));
        return items;
      case BYTES:
        if (!Decimal.LOGICAL_NAME.equals(schema.name())) return node.binaryValue();
        return new BigDecimal(new BigInteger(node.binaryValue()), Integer.parseInt(schema.parameters().get("scale")));
      case INT8: return (byte) node.asInt();
      case INT16: return (short) node.asInt();
      case INT32: return node.asInt();
      case INT64: return node.asLong();
      case FLOAT32: return Float.parseFloat(node.asText());
      case FLOAT64: return Double.parseDouble(node.asText());
      case BOOLEAN: return node.asBoolean();
      case STRING: return node.asText();
      default: throw new IllegalArgumentException(schema.type().toString());
    }
  }
}

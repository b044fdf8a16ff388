import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** Upserts reports, evicts fairly and emits transitions. Arguments: bootstrap, input, output, most keys. */
public final class Fold implements Processor<String, byte[], String, byte[]> {
    record Condition(String type, String profile, String filename, String process, String status,
            String reason, String message, String lastUpdateTime, String lastTransitionTime) {}
    record Report(JsonNode subject, Condition condition) {}
    record Entry(Condition shown, long heard) {}
    record Cause(String source, String id) {}
    record Transition(JsonNode subject, String node, Condition previous, Condition current, Cause cause) {}

    private static final ObjectMapper JSON = new ObjectMapper();
    private static final ObjectReader REPORT = JSON.readerFor(Report.class);
    private static final ObjectReader ENTRY = JSON.readerFor(Entry.class);
    private static final ObjectReader KEYS = JSON.readerForListOf(String.class);

    private final int mostKeys;
    private ProcessorContext<String, byte[]> context;
    // A row for each condition, and one for each subject that lists its keys.
    private KeyValueStore<String, byte[]> store;

    Fold(int mostKeys) {
        this.mostKeys = mostKeys;
    }

    @Override
    public void init(ProcessorContext<String, byte[]> context) {
        this.context = context;
        store = context.getStateStore("conditions");
    }

    @Override
    public void process(Record<String, byte[]> record) {
        try {
            upsert(record, REPORT.readValue(record.value()));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private void upsert(Record<String, byte[]> record, Report report) throws IOException {
        Condition said = report.condition();
        String key = String.join("|", record.key(), said.type(), said.profile(), said.filename(), said.process());
        byte[] stored = store.get(key);
        Condition old = stored == null ? null : ENTRY.<Entry>readValue(stored).shown();
        if (old == null) {
            admit(record, report, key);
        }
        boolean sameStatus = old != null && old.status().equals(said.status());
        boolean sameReason = sameStatus && old.reason().equals(said.reason());
        Condition shown = old;
        if (!sameReason || !old.message().equals(said.message())) {
            String now = Instant.ofEpochSecond(record.timestamp() / 1000).toString();
            shown = new Condition(said.type(), said.profile(), said.filename(), said.process(), said.status(),
                    said.reason(), said.message(), now, sameStatus ? old.lastTransitionTime() : now);
        }
        store.put(key, JSON.writeValueAsBytes(new Entry(shown, offset())));
        if (!sameReason) {
            emit(record, report, old, shown);
        }
    }

    private void admit(Record<String, byte[]> record, Report report, String newcomer) throws IOException {
        byte[] stored = store.get(record.key());
        List<String> keys = stored == null ? new ArrayList<>() : KEYS.readValue(stored);
        keys.add(newcomer);
        if (keys.size() > mostKeys) {
            Map<String, Integer> held = new HashMap<>();
            keys.forEach(key -> held.merge(processOf(key), 1, Integer::sum));
            int most = held.values().stream().max(Integer::compare).orElseThrow();
            String victim = null;
            Entry oldest = null;
            for (String key : keys) {
                if (!key.equals(newcomer) && held.get(processOf(key)) == most) {
                    Entry entry = ENTRY.readValue(store.get(key));
                    if (oldest == null || entry.heard() < oldest.heard()) {
                        victim = key;
                        oldest = entry;
                    }
                }
            }
            keys.remove(victim);
            store.delete(victim);
            emit(record, report, oldest.shown(), null);
        }
        store.put(record.key(), JSON.writeValueAsBytes(keys));
    }

    private void emit(Record<String, byte[]> record, Report report, Condition old, Condition shown)
            throws IOException {
        Cause cause = new Cause(header(record, "ce_source"), header(record, "ce_id"));
        Headers headers = new RecordHeaders()
                .add("ce_specversion", bytes("1.0"))
                .add("ce_id", bytes(cause.id() + (shown == null ? "-evicted" : "")))
                .add("ce_source", bytes("/clusters/default"))
                .add("ce_type", bytes("dev.streamer.transition.v1"))
                .add("ce_subject", bytes(record.key()))
                .add("ce_time", bytes(Instant.ofEpochMilli(record.timestamp()).toString()))
                .add("content-type", bytes("application/json"));
        byte[] value = JSON.writeValueAsBytes(new Transition(report.subject(), null, old, shown, cause));
        context.forward(new Record<>(record.key(), value, record.timestamp(), headers));
    }

    private long offset() {
        return context.recordMetadata().orElseThrow().offset();
    }

    private static String processOf(String key) {
        return key.substring(key.lastIndexOf('|') + 1);
    }

    private static String header(Record<String, byte[]> record, String name) {
        return new String(record.headers().lastHeader(name).value(), StandardCharsets.UTF_8);
    }

    private static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    public static void main(String[] arguments) {
        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, arguments[2]);
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, arguments[0]);
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        settings.put(StreamsConfig.STATE_DIR_CONFIG, "kafka-streams");
        settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
        // For throughput: longer transactions, a cache that holds all state, and big batches.
        settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, 1000);
        settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 64 << 20);
        settings.put(StreamsConfig.producerPrefix("compression.type"), "lz4");
        settings.put(StreamsConfig.producerPrefix("batch.size"), 200_000);
        settings.put(StreamsConfig.producerPrefix("transaction.timeout.ms"), 60_000);

        int mostKeys = Integer.parseInt(arguments[3]);
        Topology topology = new Topology()
                .addSource("reports", arguments[1])
                .addProcessor("fold", () -> new Fold(mostKeys), "reports")
                .addStateStore(Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("conditions"),
                        Serdes.String(), Serdes.ByteArray()).withCachingEnabled(), "fold")
                .addSink("transitions", arguments[2], "fold");
        new KafkaStreams(topology, settings).start();
    }
}

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFilterFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.functions.co.ProcessJoinFunction;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.EventTimeSessionWindows;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** The jobs themselves. Windows aggregate as records arrive, and only what they need crosses a shuffle. */
final class FlinkJobs {
    private FlinkJobs() {}

    static DataStream<Event> filter(DataStream<Event> clicks) {
        return clicks.filter(click -> click.amount >= 500);
    }

    /** Never forgets an id, which spares it the work of expiry. */
    static DataStream<Event> dedup(DataStream<Event> clicks) {
        return clicks.keyBy(click -> click.group).filter(new FirstOfEach());
    }

    static DataStream<Event> window(DataStream<Event> clicks) {
        return byGroup(clicks)
                .window(TumblingEventTimeWindows.of(Duration.ofSeconds(10)))
                .aggregate(new Sum(), new Result("page"));
    }

    /** Totals each minute first. A sliding window alone would update sixty windows for every click. */
    static DataStream<Event> hopping(DataStream<Event> clicks) {
        return byGroup(clicks)
                .window(TumblingEventTimeWindows.of(Duration.ofMinutes(1)))
                .aggregate(new Sum())
                .keyBy(totals -> totals.group)
                .window(SlidingEventTimeWindows.of(Duration.ofHours(1), Duration.ofMinutes(1)))
                .aggregate(new Sum(), new Result("page"));
    }

    static DataStream<Event> sessions(DataStream<Event> clicks) {
        return byGroup(clicks)
                .window(EventTimeSessionWindows.withGap(Duration.ofSeconds(30)))
                .aggregate(new Sum(), new Result("user"));
    }

    static DataStream<Event> join(DataStream<Event> clicks, DataStream<Event> purchases) {
        return clicks.keyBy(click -> click.group)
                .intervalJoin(purchases.keyBy(purchase -> purchase.group))
                .between(Duration.ZERO, Duration.ofSeconds(10))
                .process(new Pair());
    }

    private static KeyedStream<Totals, String> byGroup(DataStream<Event> clicks) {
        return clicks.map(click -> {
            Totals one = new Totals().add(1, click.amount);
            one.group = click.group;
            return one;
        }).keyBy(one -> one.group);
    }

    private static byte[] utf8(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    private static Event output(String key, byte[] json) {
        Event event = new Event();
        event.key = utf8(key);
        event.json = json;
        return event;
    }

    private static final class FirstOfEach extends RichFilterFunction<Event> {
        private transient ValueState<Boolean> seen;

        @Override
        public void open(OpenContext context) {
            seen = getRuntimeContext().getState(new ValueStateDescriptor<>("seen", Types.BOOLEAN));
        }

        @Override
        public boolean filter(Event click) throws Exception {
            if (seen.value() != null) {
                return false;
            }
            seen.update(true);
            return true;
        }
    }

    private static final class Sum implements AggregateFunction<Totals, Totals, Totals> {
        @Override
        public Totals createAccumulator() {
            return new Totals();
        }

        @Override
        public Totals add(Totals more, Totals totals) {
            if (totals.group == null) {
                totals.group = more.group;
            }
            return totals.add(more.clicks, more.amount);
        }

        @Override
        public Totals getResult(Totals totals) {
            return totals;
        }

        @Override
        public Totals merge(Totals one, Totals other) {
            return add(other, one);
        }
    }

    private static final class Result extends ProcessWindowFunction<Totals, Event, String, TimeWindow> {
        private final String groupField;

        Result(String groupField) {
            this.groupField = groupField;
        }

        @Override
        public void process(String group, Context context, Iterable<Totals> totals, Collector<Event> out) {
            TimeWindow window = context.window();
            byte[] json = totals.iterator().next().toJson(window.getStart(), window.getEnd(), groupField, group);
            out.collect(output(group, json));
        }
    }

    private static final class Pair extends ProcessJoinFunction<Event, Event, Event> {
        private static final byte[] OPEN = utf8("{\"clicks\":");
        private static final byte[] BETWEEN = utf8(",\"purchases\":");

        @Override
        public void processElement(Event click, Event purchase, Context context, Collector<Event> out) {
            int size = OPEN.length + click.json.length + BETWEEN.length + purchase.json.length + 1;
            ByteBuffer pair = ByteBuffer.allocate(size).put(OPEN).put(click.json).put(BETWEEN).put(purchase.json);
            out.collect(output(click.group, pair.put((byte) '}').array()));
        }
    }
}

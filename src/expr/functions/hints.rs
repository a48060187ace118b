//! What to write instead of a function that Flink SQL, ksqlDB, Spark, MySQL or PostgreSQL has and semel lacks.

use crate::expr::{CompileError, aggregate};

const NOT_REPEATABLE: &str = "now clock_timestamp statement_timestamp transaction_timestamp current_timestamp \
    current_date current_time localtime localtimestamp current_row_timestamp curdate curtime sysdate getdate \
    utc_timestamp utc_date unix_date proctime random rand randn uuid gen_random_uuid uuidv4 uuidv7 uuid_generate_v4 newid \
    monotonically_increasing_id nextval shuffle";

/// Names, and semel's way to do what they do.
pub const HINTS: &[(&str, &str)] = &[
    ("if iif iff", "write CASE WHEN condition THEN a ELSE b END"),
    ("nvl", "write coalesce(value, fallback)"),
    ("nvl2", "write CASE WHEN value IS NOT NULL THEN a ELSE b END"),
    ("isnull isnotnull", "write value IS NULL or value IS NOT NULL, or coalesce(value, fallback)"),
    ("convert safe_cast tonumber to_number", "write CAST(value AS type), or TRY_CAST for NULL where that fails"),
    ("string str tostring to_string to_varchar", "write value::text"),
    ("int bigint double float decimal boolean timestamp", "write a cast, such as value::bigint or value::timestamptz"),
    ("typeof pg_typeof json_type", "write json_typeof(value)"),
    (
        "json_value json_query json_extract json_unquote get_json_object extractjsonfield json_tuple jsonb_path_query \
         jsonb_path_query_first",
        "write a path, such as payload.items[0].price; if payload is a text, write (payload::json).items[0].price",
    ),
    ("json_exists json_contains_path map_contains_key", "write object ? 'name', or object.name IS NOT NULL"),
    ("from_json parse_json try_parse_json", "write text::json, or TRY_CAST(text AS json)"),
    ("is_json is_json_string json_valid", "write TRY_CAST(text AS json) IS NOT NULL"),
    ("to_json_string json_string json_quote", "write json_serialize(value)"),
    ("json_object named_struct struct map row as_map row_to_json", "write json_build_object('name', value, ...)"),
    ("json_array array", "write ARRAY[a, b]"),
    (
        "json_set jsonb_set json_insert json_merge_patch json_concat map_concat map_union",
        "write object || json_build_object('name', value)",
    ),
    ("json_remove", "write object - 'name'"),
    ("map_keys json_object_keys jsonb_object_keys", "write json_keys(object)"),
    ("size array_size json_length", "write cardinality(array)"),
    ("element_at element elt get", "write array[0] or object['name']; arrays count from 0"),
    ("array_append array_cat array_concat", "write array || value, or array || other_array"),
    ("array_prepend", "write ARRAY[value] || array"),
    ("slice array_slice", "write array[first:last], which counts from 0 and includes both ends"),
    ("array_map list_transform", "write transform(array, x -> value)"),
    ("array_filter list_filter array_remove", "write filter(array, x -> condition)"),
    ("reduce aggregate", "array_sum(array, x -> number) adds up an array; there is no general fold"),
    (
        "parse_url url_extract_host url_extract_path url_extract_parameter",
        "write url_host(url), url_path(url) or url_param(url, name)",
    ),
    ("array_join", "write array_to_string(array, separator)"),
    (
        "explode explode_outer posexplode unnest flatten json_table json_array_elements jsonb_array_elements json_each",
        "use an explode step, which makes a record of each element",
    ),
    ("lcase", "write lower(text)"),
    ("ucase", "write upper(text)"),
    ("len", "write length(text)"),
    ("mid", "write substr(text, start, count)"),
    ("instr locate charindex", "write position(part IN text)"),
    ("startswith", "write starts_with(text, prefix)"),
    ("endswith", "write ends_with(text, suffix)"),
    ("split", "write string_to_array(text, separator), or regexp_split_to_array(text, pattern)"),
    ("split_index substring_index", "write split_part(text, separator, n), which gives the nth part alone, from 1"),
    ("regexp rlike regexp_contains", "write text ~ 'pattern'"),
    ("regexp_matches regexp_extract_all", "regexp_match(text, pattern) gives the first match; nothing gives them all"),
    ("format printf format_string format_number", "join the parts with ||, and shape a number with round() and lpad()"),
    (
        "mask mask_left mask_right mask_keep_left mask_keep_right overlay",
        "write regexp_replace(text, '.', 'x', 'g'), or join left(), repeat() and right()",
    ),
    ("char", "write chr(code)"),
    (
        "to_base64 base64 hex from_bytes",
        "write encode(value, 'base64') or encode(value, 'hex'); to_hex() takes a number",
    ),
    ("from_base64 unbase64 unhex to_bytes", "write decode(text, 'base64') or decode(text, 'hex')"),
    ("sha sha1 sha2 sha224 sha384 digest", "the digests are md5(), sha256() and sha512()"),
    ("crc32 hash_code xxhash64 murmur3 farm_fingerprint", "hash(value) is a fast hash, though with other results"),
    ("url_encode_param url_decode_param", "write url_encode(text) or url_decode(text)"),
    ("truncate", "write trunc(number, places)"),
    ("bround", "write round_even(number, places)"),
    ("log2", "write log(2, number)"),
    ("cbrt", "write power(number, 1 / 3)"),
    ("pmod", "write (a % b + b) % b"),
    ("try_divide safe_divide", "write a / nullif(b, 0)"),
    (
        "date_format format_timestamp format_date timestamptostring datetostring time_format dayname monthname",
        "write to_char(time, 'YYYY-MM-DD HH24:MI:SS'), with a zone as a third argument",
    ),
    (
        "str_to_date parse_timestamp parse_date stringtotimestamp stringtodate strptime try_to_timestamp",
        "write to_timestamp(text, 'YYYY-MM-DD HH24:MI:SS') or to_date(text, 'YYYY-MM-DD')",
    ),
    (
        "from_unixtime to_timestamp_ltz timestamp_seconds timestamp_millis timestamp_micros",
        "write to_timestamp(number, 'epoch_s'), or 'epoch_ms' or 'epoch_us'",
    ),
    (
        "unix_timestamp to_unix_timestamp unix_seconds unix_millis unix_micros epoch",
        "write extract(epoch FROM time) for seconds, or epoch_ms(time)",
    ),
    (
        "date_add dateadd adddate date_sub datesub subdate timestampadd timestampsub add_months",
        "write time + INTERVAL '1 day', or time - n * INTERVAL '1 day'",
    ),
    (
        "datediff date_diff timestampdiff timediff months_between age",
        "write a::date - b::date for days, or extract(epoch FROM a - b) for seconds",
    ),
    ("convert_tz from_utc_timestamp to_utc_timestamp convert_timezone", "write time AT TIME ZONE 'Europe/Berlin'"),
    (
        "year quarter month week weekofyear day dayofmonth dayofweek dayofyear weekday hour minute second datepart",
        "write extract(hour FROM time), or year, month, week, day, dow, doy and so on",
    ),
    ("last_day", "write (date_trunc('month', time) + INTERVAL '1 month')::date - 1"),
    ("timestamp_trunc time_bucket", "write date_trunc('hour', time) or date_bin('5 minutes', time)"),
    ("make_interval", "write n * INTERVAL '1 second'"),
    ("make_timestamp make_timestamptz", "write make_date(year, month, day) + hours * INTERVAL '1 hour'"),
    ("rowtime current_watermark", "event_time() is the record's time; no expression can read the watermark"),
    (
        "tumble hop session cumulate window session_window tumble_start tumble_end hop_start hop_end",
        "use a window step, whose results have the fields window_start and window_end",
    ),
    ("count_if countif", "write count(*) FILTER (WHERE condition)"),
    ("count_distinct", "write count(distinct x)"),
    ("approx_distinct", "write approx_count_distinct(x)"),
    ("mean", "write avg(x)"),
    ("every", "write bool_and(condition)"),
    ("first_value earliest_by_offset any_value", "write first(x), which goes by event time"),
    ("last_value latest_by_offset", "write last(x), which goes by event time"),
    (
        "median percentile percentile_approx percentile_cont percentile_disc approx_quantile",
        "write approx_percentile(x, 0.5); there is no exact percentile",
    ),
    ("arg_max arg_min argmax argmin", "write max_by(value, by) or min_by(value, by)"),
    ("collect collect_list json_agg jsonb_agg json_arrayagg list", "write array_agg(x)"),
    ("collect_set", "write array_agg(distinct x)"),
    ("listagg group_concat", "write string_agg(x, ', ')"),
    ("std stdev stddev_sample", "write stddev(x), or stddev_pop(x) for a whole population"),
    ("topk topkdistinct", "write array_agg(x ORDER BY x DESC LIMIT 3), with distinct before x if repeats count once"),
    (
        "row_number rank dense_rank",
        "to keep the first record of each key, use a dedup step; for the latest or the top few, aggregate with last(x), \
         max_by(x, by) or array_agg(x ORDER BY by DESC LIMIT 3)",
    ),
    (
        "lead",
        "a trailing step has lag(x) for the earlier records of a group, and a join step pairs records that are near in time",
    ),
    (
        "ntile percent_rank cume_dist nth_value histogram mode corr covar_pop covar_samp skewness kurtosis bit_and \
         bit_or sinh cosh tanh asinh acosh atanh cot sind cosd tand asind acosd atand atan2d log1p expm1 gcd lcm \
         factorial width_bucket soundex levenshtein geo_distance array_sort sort_array array_distinct array_max array_min \
         array_position array_union array_intersect array_except map_values regexp_instr to_ascii",
        "semel has no such function; docs/expressions.md lists every function",
    ),
];

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

fn hint(name: &str) -> Option<&'static str> {
    HINTS.iter().find(|(names, _)| lists(names, name)).map(|(_, hint)| *hint)
}

/// The error for a name, in lower case, that is no function.
pub fn unknown(name: &str) -> CompileError {
    if lists(NOT_REPEATABLE, name) {
        return not_repeatable(&format!("{name}()"));
    }
    let slips = |known: &&str| strsim::damerau_levenshtein(name, known);
    // One slip of the hand, or two in a long name. A name that is merely alike mostly means something else.
    let most_slips = if name.len() < 3 { 0 } else { 1 + name.len() / 12 };
    let nearest = super::names().chain(aggregate::NAMES).min_by_key(slips).filter(|known| slips(known) <= most_slips);
    let fix = match (hint(name), nearest) {
        (Some(hint), _) => hint.to_owned(),
        (None, Some(known)) => format!("did you mean {known}()? docs/expressions.md lists every function"),
        (None, None) => "semel has no such function; docs/expressions.md lists every function".to_owned(),
    };
    CompileError::new(format!("unknown function {name}()"), fix)
}

/// The error for `name(...) OVER`.
pub fn over(name: &str) -> CompileError {
    let fix = "put the call under `aggregate` in a trailing step, which adds it to each record, or in a window step";
    CompileError::new(format!("{name}() OVER is not supported in an expression"), hint(name).unwrap_or(fix))
}

pub fn not_repeatable(what: &str) -> CompileError {
    CompileError::new(
        format!("{what} is not available: a record that is read again after a crash must give the same result"),
        "use event_time() or kafka_timestamp() for a time, and a hash such as md5(id) for an id or a sample",
    )
}

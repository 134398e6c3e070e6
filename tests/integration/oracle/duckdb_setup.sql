-- Settings and macros with which grammar/rules.txt spells Weir's meaning in DuckDB.

SET threads = 1;
SET default_null_order = 'nulls_last_on_asc_first_on_desc';
-- The reference is what a query says, and not what another optimizer makes of it.
PRAGMA disable_optimizer;

-- Division by zero is an error, where DuckDB gives null.
CREATE MACRO nonzero(x) AS CASE WHEN x = 0 THEN error('division by zero') ELSE x END;

-- A quotient of numbers with two decimals has six, and is truncated.
CREATE MACRO cents(x) AS CAST(CAST(x AS DECIMAL(30, 2)) * 100 AS HUGEINT);
CREATE MACRO divide_money(a, b) AS
    CAST(cents(a) * 1000000 // nonzero(cents(b)) AS DECIMAL(30, 0)) * 0.000001;

-- The nearest double. DuckDB's own cast from 128 bits rounds twice.
CREATE MACRO to_double(x) AS CAST(CAST(x AS VARCHAR) AS DOUBLE);

-- Text with a fraction is no integer, where DuckDB rounds it.
CREATE MACRO text_to_int(s) AS
    CASE WHEN regexp_full_match(s, ' *[+-]?[0-9]+ *') THEN TRY_CAST(s AS INT) END;

-- The standard's `= ANY`, which is null if there is no match and an element is null.
CREATE MACRO equals_any(x, elements) AS CASE
    WHEN len(elements) = 0 THEN false
    WHEN list_contains(elements, x) THEN true
    WHEN x IS NOT NULL AND list_count(elements) = len(elements) THEN false
END;

-- Weir promises nothing outside the years 1 to 9999, so such a case is skipped.
CREATE MACRO in_range(t) AS
    CASE WHEN year(t) NOT BETWEEN 1 AND 9999 THEN error('year out of range') ELSE t END;

-- An hour that the clocks repeat stays the one that it was, where DuckDB takes the later.
CREATE MACRO truncate_instant(unit, t) AS CASE
    WHEN unit IN ('hour', 'minute', 'second')
        THEN t - (t::TIMESTAMP - date_trunc(unit, t::TIMESTAMP))
    ELSE date_trunc(unit, t)
END;

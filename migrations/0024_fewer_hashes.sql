-- An outcome in its decision's row needs no hash of its own. It follows from the record before it,
-- and the next record's hash, or the sealed end of the chain, covers it.
create or replace function every_outcome() returns setof outcomes language sql stable as $$
    table outcomes
    union all
    select org_id, seq + outcome_after_seq, id, at + outcome_after_ms * interval '1 millisecond', duration_us, status, outcome, null, null::bytea, null
    from calls where outcome is not null
$$;
alter table calls drop outcome_hash;

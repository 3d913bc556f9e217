//! Chooses the offsets of a query or of a stream's next batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_engine::bind::{Context, plain};
use alluvium_engine::table;
use alluvium_error::{Error, err};
use alluvium_exec::Source;
use alluvium_spark::{Relation, fresh_name};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;

use super::Span;
use super::client::{Client, KafkaClients, Partition};
use super::options::{EARLIEST, KafkaOptions, LATEST, Limit};
use super::scan::KafkaScan;
use crate::errors;
use crate::kafka_position::{Fingerprint, KafkaBatch, KafkaPosition, Offsets};
use crate::plans::SCAN_PREFIX;

#[derive(Default)]
struct Planned {
    spans: Vec<Span>,
    end: KafkaPosition,
    has_more: bool,
    warnings: Vec<String>,
}

impl KafkaOptions {
    /// The records between the starting and the ending offsets.
    pub async fn all(self, context: &Context<'_>) -> Result<Relation> {
        Ok(self.read(context, "", None, Vec::new()).await?.rows)
    }

    /// The batch after `own`. A source without a position yet takes over the offsets of `others`,
    /// which read the same cluster under another list of topics or brokers.
    pub async fn next_batch(
        self,
        context: &Context<'_>,
        own: Option<KafkaPosition>,
        others: Vec<KafkaPosition>,
    ) -> Result<KafkaBatch> {
        self.read(context, SCAN_PREFIX, own, others).await
    }

    async fn read(
        self,
        context: &Context<'_>,
        prefix: &str,
        own: Option<KafkaPosition>,
        others: Vec<KafkaPosition>,
    ) -> Result<KafkaBatch> {
        let clients: Arc<KafkaClients> = context
            .state
            .config()
            .get_extension()
            .ok_or_else(errors::not_installed)?;
        let options = Arc::new(self);
        let mut planned = Planned::default();
        if !context.session.limits.rehearses {
            let (clients, options) = (Arc::clone(&clients), Arc::clone(&options));
            let is_stream = prefix == SCAN_PREFIX;
            let plan = move || {
                clients.with(&options, |client| {
                    options.plan(client, is_stream, own, others)
                })
            };
            planned = SpawnedTask::spawn_blocking(plan)
                .join()
                .await
                .map_err(Error::from)??;
        }
        planned
            .warnings
            .into_iter()
            .for_each(|warning| context.session.warn(warning));
        let (has_rows, name) = (
            !planned.spans.is_empty(),
            format!("{prefix}{}", fresh_name("read_kafka")),
        );
        let scan = KafkaScan {
            clients,
            options,
            spans: planned.spans,
        };
        let rows = plain(table::scan(name, scan.into_provider())?.build()?);
        Ok(KafkaBatch {
            rows,
            end: planned.end,
            has_rows,
            has_more: planned.has_more,
        })
    }

    fn plan(
        &self,
        client: &Client,
        is_stream: bool,
        own: Option<KafkaPosition>,
        others: Vec<KafkaPosition>,
    ) -> alluvium_error::Result<Planned> {
        let (cluster, partitions) = client.partitions(self)?;
        let at = |limit: &Limit| self.offsets_at(client, &partitions, limit);
        let mut planned = Planned::default();
        let mut stored = own.or_else(|| {
            others
                .into_iter()
                .filter(|other| other.cluster == cluster)
                .reduce(furthest)
        });
        if stored.as_ref().is_some_and(|stored| {
            stored
                .cluster
                .as_ref()
                .zip(cluster.as_ref())
                .is_some_and(|(old, new)| old != new)
        }) {
            planned
                .warnings
                .push(self.lost("its brokers belong to another cluster now")?);
            stored = Some(KafkaPosition::default());
        }
        let is_first = stored.is_none();
        let (mut starts, mut fingerprints) = match stored {
            Some(stored) => (stored.offsets, stored.fingerprints),
            None => (at(&self.start)?, BTreeMap::new()),
        };
        // The ends are asked for last, so that no start can lie after them.
        let (earliest, latest) = (at(&Limit::End(EARLIEST))?, at(&Limit::End(LATEST))?);
        let ends = if self.end == Limit::End(LATEST) {
            Offsets::new()
        } else {
            at(&self.end)?
        };
        for topic in self.recreated(client, &fingerprints, &starts, &earliest, &latest)? {
            let what = format!("the topic {topic} was deleted and created anew");
            planned.warnings.push(self.lost(&what)?);
            starts.remove(&topic);
            fingerprints.remove(&topic);
        }
        for (topic, partition) in &partitions {
            let of = |offsets: &Offsets| offsets.get(topic)?.get(partition).copied();
            let place = format!("partition {partition} of the topic {topic}");
            let (first, last) = of(&earliest)
                .zip(of(&latest))
                .ok_or_else(|| client.failure(format!("{place} has no offsets")))?;
            let mut start = match of(&starts) {
                Some(start) => start,
                // The partition is new, so none of its records may be missed.
                None if !is_first && starts.contains_key(topic) => 0,
                None if !is_first => first,
                None if self.starts_after_all => last,
                None => {
                    return Err(errors::invalid_option(
                        "for the starting time",
                        format!(
                            "{place} has no record from then on; set startingOffsetsByTimestampStrategy => 'latest'"
                        ),
                    ));
                }
            };
            if !(first..=last).contains(&start) {
                planned.warnings.push(self.lost(&format!("{place} must be read from the offset {start}, and has only those from {first} up to {last}"))?);
                start = first;
            }
            let end = of(&ends).unwrap_or(last);
            if end > last {
                planned.warnings.push(self.lost(&format!(
                    "{place} must be read up to the offset {end}, and ends at {last}"
                ))?);
            }
            planned.spans.push(Span {
                topic: topic.clone(),
                partition: *partition,
                offsets: start..end.clamp(start, last),
            });
        }
        planned.has_more = self
            .max_records
            .is_some_and(|most| shorten(&mut planned.spans, most));
        if is_stream {
            self.renew(client, &mut fingerprints, &planned.spans, &earliest)?;
        }
        planned.end = KafkaPosition {
            cluster,
            offsets: starts,
            fingerprints,
        };
        for span in &planned.spans {
            planned
                .end
                .offsets
                .entry(span.topic.clone())
                .or_default()
                .insert(span.partition, span.offsets.end);
        }
        planned.spans.retain(|span| span.len() > 0);
        Ok(planned)
    }

    /// The topics that are not those of `fingerprints`. One with nothing new to read is not asked.
    fn recreated(
        &self,
        client: &Client,
        fingerprints: &BTreeMap<String, Fingerprint>,
        starts: &Offsets,
        earliest: &Offsets,
        latest: &Offsets,
    ) -> alluvium_error::Result<Vec<String>> {
        let mut topics = Vec::new();
        for (topic, fingerprint) in fingerprints {
            let of = |offsets: &Offsets| offsets.get(topic)?.get(&fingerprint.partition).copied();
            if starts.get(topic) != latest.get(topic)
                && let Some((first, last)) = of(earliest).zip(of(latest))
                && !fingerprint.fits(client, self, topic, first..last)?
            {
                topics.push(topic.clone());
            }
        }
        Ok(topics)
    }

    /// Takes a fingerprint of each topic that has none or is read further, at the end of its longest span.
    fn renew(
        &self,
        client: &Client,
        fingerprints: &mut BTreeMap<String, Fingerprint>,
        spans: &[Span],
        earliest: &Offsets,
    ) -> alluvium_error::Result<()> {
        for spans in spans.chunk_by(|one, next| one.topic == next.topic) {
            let from_first = |span: &Span| Span {
                offsets: earliest[&span.topic][&span.partition]..span.offsets.end,
                ..span.clone()
            };
            let longest = (spans.iter().map(|span| (span.len(), from_first(span))))
                .max_by_key(|(unread, kept)| (*unread, kept.len()));
            if let Some((unread, kept)) = longest
                && kept.len() > 0
                && (unread > 0 || !fingerprints.contains_key(&kept.topic))
            {
                let fingerprint = Fingerprint::take(client, self, &kept)?;
                fingerprints.insert(kept.topic, fingerprint);
            }
        }
        Ok(())
    }

    fn offsets_at(
        &self,
        client: &Client,
        partitions: &[Partition],
        limit: &Limit,
    ) -> alluvium_error::Result<Offsets> {
        let (mut times, mut given) = (Vec::new(), Vec::new());
        for (topic, partition) in partitions.iter().cloned() {
            let value = match limit {
                Limit::End(value) | Limit::Time(value) => Some(*value),
                Limit::Offsets(all) | Limit::Times(all) => {
                    all.get(&topic).and_then(|own| own.get(&partition)).copied()
                }
            };
            let value = value.ok_or_else(|| errors::invalid_option("for the offsets", format!("its JSON must name every partition, and lacks {partition} of the topic {topic}")))?;
            if matches!(limit, Limit::Offsets(_)) && value >= 0 {
                &mut given
            } else {
                &mut times
            }
            .push((topic, partition, value));
        }
        let mut offsets = client.offsets_at(times.into_iter(), self)?;
        for (topic, partition, offset) in given {
            offsets.entry(topic).or_default().insert(partition, offset);
        }
        Ok(offsets)
    }

    /// The error for records that are gone, or the warning if the options allow that.
    pub(super) fn lost(&self, what: &str) -> alluvium_error::Result<String> {
        match self.fails_on_loss {
            true => Err(err!(
                KAFKA_DATA_LOSS,
                "{what}, so records may be lost. To go on without them, give read_kafka the option failOnDataLoss => false; or start again with a FULL refresh"
            )),
            false => Ok(format!("Records of Kafka may be lost: {what}")),
        }
    }
}

/// Cuts `spans` to about `most` offsets, each in proportion. Returns whether any were left out.
fn shorten(spans: &mut [Span], most: i64) -> bool {
    let all: i128 = spans.iter().map(|span| i128::from(span.len())).sum();
    if all <= most.into() {
        return false;
    }
    for span in spans {
        let share = (i128::from(span.len()) * i128::from(most) / all) as i64;
        span.offsets.end = span.offsets.start + share.max(1).min(span.len());
    }
    true
}

fn furthest(mut one: KafkaPosition, other: KafkaPosition) -> KafkaPosition {
    one.fingerprints.extend(other.fingerprints);
    for (topic, offsets) in other.offsets {
        let known = one.offsets.entry(topic).or_default();
        for (partition, offset) in offsets {
            known
                .entry(partition)
                .and_modify(|own| *own = offset.max(*own))
                .or_insert(offset);
        }
    }
    one
}

//! Finds and writes records: in the store first, and then in each cache.

use super::{Engine, Label, View};
use crate::base::{Digest, Facts, Result, guard};
use crate::store::{Id, Reads, Record};

/// Asks for the record of a step, an object or a target.
pub struct Question<'a> {
    pub label: Label,
    /// The key, less whatever is read from the view.
    pub base: Digest,
    pub view: Option<&'a View>,
}

/// A record, with what was read to make it.
#[derive(Clone, Default)]
pub struct Found {
    pub record: Record,
    pub reads: Reads,
    /// The records that it stands for: its own once it has one, and until then those that it was made from.
    pub ids: Vec<Id>,
}

pub struct Difference {
    pub label: Label,
    pub cached: Record,
    pub rebuilt: Record,
}

impl Found {
    /// Notes that this is made from `part`.
    pub fn rely_on(&mut self, part: &Self) {
        self.reads.absorb(&part.reads);
        self.ids.extend(&part.ids);
        self.record.signers.extend(part.record.signers.iter().cloned());
    }
}

impl Question<'_> {
    /// `None` if a file that was read is gone.
    fn id(&self, reads: &Reads) -> Result<Option<Id>> {
        let with = |read: Facts| Facts::default().add("base", self.base).add("read", read.key()).key();
        let key = self.view.map_or(Ok(Some(self.base)), |view| view.facts(reads).map(|read| read.map(with)))?;
        Ok(key.map(|key| Id { base: self.base, key }))
    }
}

impl Engine {
    fn stored(&self, question: &Question) -> Result<Option<Found>> {
        for reads in if question.view.is_some() { self.store.reads(question.base)? } else { vec![Reads::default()] } {
            let Some(id) = question.id(&reads)? else { continue };
            if let Some(record) = self.store.record(id.key)?.filter(|record| self.caches.trust.may_use(record)) {
                return Ok(Some(Found { record, reads, ids: vec![id] }));
            }
        }
        Ok(None)
    }

    async fn shared(&self, question: &Question<'_>) -> Result<Option<Found>> {
        for backend in &self.caches.backends {
            for reads in if question.view.is_some() {
                self.caches.reads(backend, question.base).await
            } else {
                vec![Reads::default()]
            } {
                let Some(id) = question.id(&reads)? else { continue };
                if let Some(record) = self.caches.record(backend, id.key).await {
                    self.store.put_record(id, &record, &reads)?;
                    return Ok(Some(Found { record, reads, ids: vec![id] }));
                }
            }
        }
        Ok(None)
    }

    async fn anywhere(&self, question: &Question<'_>) -> Result<Option<Found>> {
        match self.stored(question)? {
            None => self.shared(question).await,
            found => Ok(found),
        }
    }

    pub(super) fn lookup_here(&self, question: &Question) -> Result<Option<Found>> {
        if self.options.check { Ok(None) } else { self.stored(question) }
    }

    pub async fn lookup(&self, question: &Question<'_>) -> Result<Option<Found>> {
        if self.options.check { Ok(None) } else { self.anywhere(question).await }
    }

    pub async fn remember(&self, question: &Question<'_>, made: Found) -> Result<Found> {
        let id = question.id(&made.reads)?.ok_or_else(|| failed!("a step read a file outside its view"))?;
        if !self.options.check {
            self.store.put_parts(id.key, &made.ids)?;
            self.store.put_record(id, &made.record, &made.reads)?;
            let is_intermediate = made.record.outputs.keys().any(|path| path.starts_with("out/"));
            guard(&self.finished).extend((!is_intermediate).then_some(id));
        } else if let Some(old) = self.anywhere(question).await?.filter(|old| old.record.outputs != made.record.outputs)
        {
            guard(&self.differences).push(Difference {
                label: question.label.clone(),
                cached: old.record,
                rebuilt: made.record.clone(),
            });
        }
        Ok(Found { ids: vec![id], ..made })
    }
}

//! A map. Items become tasks only as fast as they are handed out, and leave memory when they end;
//! their values are sealed into blobs page by page.

use std::collections::{BTreeMap, BTreeSet};

use wf_proto::{PAGE_ITEMS, Packed, Packer, SealedPage, Tally, TaskRecord, TaskStatus};
use wf_workflow::plan::{Node, item_indexes, item_path};

use super::{
    Effect, Move, Run,
    basis::LooseResults,
    failures::Failures,
    items::listed_error,
    stored::page_key,
    task::{Idle, Inner, TaskKey},
};

/// A map stops after this many failures if no item has succeeded.
const FAILURES_WITHOUT_SUCCESS: usize = 20;
/// The error detail that says so.
pub const GAVE_UP: &str = "gave_up";

/// How many tasks inside a map may queue before it stops expanding: few until an item has proved that the
/// map works, and few if each item expands further.
const MOST_QUEUED_AT_FIRST: usize = 4;
const MOST_QUEUED_IF_NESTED: usize = 64;
const MOST_QUEUED: usize = 256;
/// Past this many in back-off, more items would only meet the same trouble.
const MOST_ASLEEP: usize = 256;

#[derive(Default)]
pub struct MapRun {
    total: usize,
    pub ended: usize,
    pub unexpanded: usize,
    pub live: BTreeSet<TaskKey>,
    /// The next item to expand.
    cursor: usize,
    /// Items that were taken up from their records, and that the cursor passes over.
    restored: Vec<bool>,
    queued: usize,
    asleep: usize,
    pub tally: Tally,
    failures: Failures,
    tolerated: Failures,
    errors: BTreeMap<usize, Packed>,
    /// Pages of values, by number.
    filling: BTreeMap<usize, Filling>,
    sealed: BTreeMap<usize, Packed>,
    /// Gathered when the first item turns out to have no result in its own place.
    pub loose: Option<LooseResults>,
}

struct Filling {
    values: Vec<Packed>,
    missing: usize,
    succeeded: usize,
}

impl MapRun {
    fn gave_up(&self) -> bool {
        self.tally.completed == 0 && self.tally.failed >= FAILURES_WITHOUT_SUCCESS
    }

    /// Counts an item that has ended.
    fn count(&mut self, index: usize, path: &str, record: &TaskRecord) {
        self.tally.add(path, record.status);
        match (record.status, &record.error) {
            (TaskStatus::Failed, Some(error)) if record.handled => {
                self.tolerated.add(path, record);
                self.errors.insert(index, listed_error(index, error));
            }
            (TaskStatus::Failed, _) => self.failures.add(path, record),
            _ => {}
        }
    }

    fn page_size(&self, number: usize) -> usize {
        PAGE_ITEMS.min(self.total.saturating_sub(number * PAGE_ITEMS))
    }

    /// Returns the item's page, if that is now whole.
    fn record(
        &mut self,
        index: usize,
        path: &str,
        record: &TaskRecord,
        body: &Node,
        packer: &mut Packer,
    ) -> Option<SealedPage> {
        self.ended += 1;
        self.count(index, path, record);
        let number = index / PAGE_ITEMS;
        let size = self.page_size(number);
        let page = self.filling.entry(number).or_insert_with(|| Filling {
            values: vec![Packed::default(); size],
            missing: size,
            succeeded: 0,
        });
        page.values[index % PAGE_ITEMS] = body.value_of(record);
        (page.missing, page.succeeded) =
            (page.missing - 1, page.succeeded + usize::from(record.status == TaskStatus::Completed));
        let Filling { values, succeeded, .. } =
            (page.missing == 0).then(|| self.filling.remove(&number))??;
        let values = packer.shrink(Packed::List(values));
        self.sealed.insert(number, values.clone());
        Some(SealedPage { values, succeeded })
    }

    fn restore(&mut self, number: usize, page: SealedPage) {
        let size = self.page_size(number);
        self.restored.resize(self.total, false);
        self.restored.iter_mut().skip(number * PAGE_ITEMS).take(size).for_each(|restored| *restored = true);
        (self.ended, self.unexpanded, self.tally.completed) =
            (self.ended + size, self.unexpanded - size, self.tally.completed + page.succeeded);
        self.sealed.insert(number, page.values);
    }
}

impl Run {
    pub(super) fn enter_map(&mut self, key: TaskKey) {
        let plan = self.plan.clone();
        let (task, retains) = (&self.tasks[key], self.retains_inside(key));
        let (Some(spec), Some(opened)) = (plan.nodes[task.node].map(), &task.record.opened) else { return };
        let mut map = MapRun { total: opened.items, unexpanded: opened.items, ..MapRun::default() };

        // Items that had begun carry on at once: their results may already be in the inbox.
        let own_path = task.path.clone();
        let mut indexes = item_indexes(&self.stored, &own_path, TaskRecord::has_begun);
        indexes.retain(|index| *index < map.total);
        map.restored = vec![false; indexes.last().map_or(0, |last| last + 1)];
        self.pages
            .remove(&own_path)
            .into_iter()
            .flatten()
            .for_each(|(number, page)| map.restore(number, page));
        for index in indexes {
            let path = item_path(&own_path, index);
            if std::mem::replace(&mut map.restored[index], true) {
                map.count(index, &path, &self.stored[&path]);
                continue;
            }
            map.unexpanded -= 1;
            if self.stored[&path].status.has_ended() {
                let page =
                    map.record(index, &path, &self.stored[&path], &plan.nodes[spec.task], &mut self.packer);
                self.seal(key, index, page);
                if !retains {
                    self.stored.remove(&path);
                }
            } else {
                map.live.insert(self.create(spec.task, path, Some(key), index));
            }
        }
        if map.tally.completed == 0 {
            // The items that it gave up over come last, or it might never get past them.
            let failed_before =
                |record: &TaskRecord| !record.has_begun() && record.attempts > 0 && record.kept.is_none();
            map.cursor =
                item_indexes(&self.stored, &own_path, failed_before).last().map_or(0, |last| last + 1);
        }

        let live = map.live.clone();
        self.state.progress.remaining += map.unexpanded;
        self.tasks[key].inner = Inner::Map(Box::new(map));
        self.maps.insert(key);
        live.into_iter().for_each(|item| self.take_up(item));
        self.agenda.push_back(Move::Advance(key));
    }

    /// Stores the page of the item `index`, unless the map is small, or a retry may need its records.
    fn seal(&mut self, key: TaskKey, index: usize, page: Option<SealedPage>) {
        let task = &self.tasks[key];
        let is_large = task.record.opened.as_ref().is_some_and(|opened| opened.items > PAGE_ITEMS);
        if let Some(page) = page.filter(|_| is_large && !self.retains_inside(key)) {
            self.effects.push(Effect::Seal(page_key(&task.path, index / PAGE_ITEMS), page));
        }
    }

    pub(super) fn on_item_ended(&mut self, key: TaskKey, item: TaskKey) {
        let Some([task, ended]) = self.tasks.get_disjoint_mut([key, item]) else { return };
        let Inner::Map(map) = &mut task.inner else { return };
        map.live.remove(&item);
        let (index, page) = (
            ended.index,
            map.record(
                ended.index,
                &ended.path,
                &ended.record,
                &self.plan.nodes[ended.node],
                &mut self.packer,
            ),
        );
        self.seal(key, index, page);
        self.release(item);
        self.advance(key);
    }

    /// Ends the map if it is over, or else starts one more item if there is room.
    pub(super) fn advance_map(&mut self, key: TaskKey) {
        let task = &mut self.tasks[key];
        let (Inner::Map(map), Some(spec)) = (&mut task.inner, self.plan.nodes[task.node].map()) else {
            return;
        };
        if spec.fail_fast && map.failures.count > 0 {
            let error = map.failures.to_error("");
            return self.fail(key, error);
        }
        if self.halt.is_some() {
            return;
        }
        if map.gave_up() || map.unexpanded == 0 {
            // Items under way get their chance: one success among them, and the map goes on.
            return if map.live.is_empty() {
                self.close_map(key)
            };
        }
        let most_queued = match self.plan.nodes[spec.task].step() {
            _ if map.tally.completed == 0 => MOST_QUEUED_AT_FIRST,
            None => MOST_QUEUED_IF_NESTED,
            Some(_) => MOST_QUEUED,
        };
        if map.queued >= most_queued
            || map.asleep >= MOST_ASLEEP
            || spec.concurrency.is_some_and(|most| map.live.len() >= most)
        {
            return;
        }

        while map.cursor >= map.total || map.restored.get(map.cursor) == Some(&true) {
            map.cursor = if map.cursor >= map.total { 0 } else { map.cursor + 1 };
        }
        let (index, body, path) = (map.cursor, spec.task, item_path(&task.path, map.cursor));
        let Some(item) = self.take_item(key, index) else { return };
        self.state.progress.remaining -= 1;
        let child = self.create(body, path, Some(key), index);
        self.tasks[child].record.item = Some(item);
        if let Inner::Map(map) = &mut self.tasks[key].inner {
            (map.cursor, map.unexpanded) = (index + 1, map.unexpanded - 1);
            map.live.insert(child);
        }
        self.consider(child);
        self.agenda.push_back(Move::Advance(key));
    }

    fn close_map(&mut self, key: TaskKey) {
        let Inner::Map(map) = &mut self.tasks[key].inner else { return };
        let (failed, total) = (map.tally.failed, map.total);
        if map.gave_up() {
            let failures = if map.failures.count > 0 { &map.failures } else { &map.tolerated };
            let error = failures
                .to_error(&format!("it stopped after {failed} of {total} items failed and none succeeded; "));
            return self.fail(key, error.with(GAVE_UP, true));
        } else if map.failures.count > 0 {
            let error = map.failures.to_error(&format!("{failed} of {total} items failed; "));
            return self.fail(key, error);
        }
        let result =
            self.packer.shrink(Packed::Pages(std::mem::take(&mut map.sealed).into_values().collect()));
        let errors =
            self.packer.shrink(Packed::List(std::mem::take(&mut map.errors).into_values().collect()));
        self.close(key, vec![("result", result), ("errors", errors)]);
    }

    /// Tells the maps around the task.
    pub(super) fn set_idle(&mut self, key: TaskKey, idle: Option<Idle>) {
        let before = std::mem::replace(&mut self.tasks[key].idle, idle);
        let mut outer = self.tasks[key].parent.filter(|_| before != idle);
        while let Some(key) = outer {
            let task = &mut self.tasks[key];
            if let Inner::Map(map) = &mut task.inner {
                let is = |state: Option<Idle>, wanted| usize::from(state == Some(wanted));
                map.queued = map.queued + is(idle, Idle::Queued) - is(before, Idle::Queued);
                map.asleep = map.asleep + is(idle, Idle::Asleep) - is(before, Idle::Asleep);
                if before.is_some() && map.unexpanded > 0 {
                    self.agenda.push_back(Move::Advance(key));
                }
            }
            outer = task.parent;
        }
    }
}

//! What maps, sequences and joins share: taking items from their pages, and giving a list of values.

use wf_proto::{PAGE_ITEMS, Packed, Phase, TaskError, Value};

use super::{Move, Run, Work, task::TaskKey};

/// An entry of a map's `errors`.
pub fn listed_error(index: usize, error: &TaskError) -> Packed {
    Packed::inline(&Value::object([("index", index.into()), ("error", error.to_value())]))
}

impl Run {
    /// `None` while its page is loaded; the task is advanced again after that.
    pub(super) fn take_item(&mut self, key: TaskKey, index: usize) -> Option<Packed> {
        let (task, number) = (&mut self.tasks[key], index / PAGE_ITEMS);
        if task.page.as_ref().is_none_or(|(loaded, _)| *loaded != number) {
            match task.record.opened.as_ref().and_then(|opened| opened.pages.get(number)).cloned() {
                Some(Packed::Blob(hash)) => {
                    task.page = Some((number, Vec::new()));
                    self.start_job(key, Work::LoadPage(hash));
                    return None;
                }
                Some(Packed::List(items)) => task.page = Some((number, items)),
                _ => task.page = None,
            }
        }
        Some(
            task.page
                .as_mut()
                .and_then(|(_, items)| items.get_mut(index % PAGE_ITEMS))
                .map(std::mem::take)
                .unwrap_or_default(),
        )
    }

    pub(super) fn on_page(&mut self, key: TaskKey, loaded: Vec<Packed>) {
        if let Some((_, items)) = &mut self.tasks[key].page {
            *items = loaded;
            self.agenda.push_back(Move::Advance(key));
        }
    }

    /// Completes the task with `own` outputs, and with those that it declares.
    pub(super) fn close(&mut self, key: TaskKey, own: Vec<(&str, Packed)>) {
        let (node, own) = (self.node(key), Packed::object(own));
        match own.field("result") {
            _ if !node.outputs.is_empty() => self.request_with(key, Phase::Close, own),
            Some(result) if node.machine().is_some() && node.accumulator().is_none() => {
                self.complete(key, Packed::Exposed(Box::new(result.clone())))
            }
            _ if node.machine().is_some() => self.request_with(key, Phase::Close, own),
            _ => self.complete(key, own),
        }
    }
}

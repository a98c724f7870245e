//! Spells transactions as the keys and arguments of `commit.lua`.

use std::collections::HashMap;

use bytes::Bytes;
use indexmap::IndexSet;

use crate::{Cursor, Guard, Name, Txn, Write};

pub const SCRIPT: &str = include_str!("commit.lua");

/// Lua's `unpack` fails near 8,000 values.
const MOST_ARGUMENTS: usize = 2000;

pub fn blob_name(hash: &wf_proto::Hash) -> Name {
    format!("blob/{hash}").into()
}

pub fn stream_id(Cursor(milliseconds, sequence): Cursor) -> String {
    format!("{milliseconds}-{sequence}")
}

enum Argument<'a> {
    Number(i64),
    Bytes(&'a [u8]),
    Owned(Bytes),
}

struct Command<'a> {
    name: &'static str,
    key: i64,
    arguments: Vec<Argument<'a>>,
}

#[derive(Default)]
pub struct Program<'a> {
    keys: IndexSet<Name>,
    arguments: Vec<Argument<'a>>,
}

impl<'a> Program<'a> {
    pub fn of(txns: impl IntoIterator<Item = &'a Txn>) -> Self {
        let mut program = Self::default();
        txns.into_iter().for_each(|txn| program.add(txn));
        program
    }

    pub fn to_command(&self, script_hash: &str, prefix: &str) -> redis::Cmd {
        let mut command = redis::cmd("EVALSHA");
        command.arg(script_hash).arg(self.keys.len());
        for key in &self.keys {
            command.arg(format!("{prefix}{key}"));
        }
        for argument in &self.arguments {
            match argument {
                Argument::Number(number) => command.arg(number),
                Argument::Bytes(bytes) => command.arg(bytes),
                Argument::Owned(bytes) => command.arg(&**bytes),
            };
        }
        command
    }

    /// Lua counts from 1.
    fn key(&mut self, name: &Name) -> i64 {
        self.keys.insert_full(name.clone()).0 as i64 + 1
    }

    fn add(&mut self, txn: &'a Txn) {
        self.arguments.push(Argument::Number(txn.guards.len() as i64));
        for guard in &txn.guards {
            let (table, field, count, values) = match guard {
                Guard::Absent(table, field) => (table, field, -1, &[][..]),
                Guard::Present(table, field) => (table, field, 0, &[][..]),
                Guard::OneOf(table, field, values) => (table, field, values.len() as i64, &values[..]),
            };
            let key = self.key(table);
            self.arguments.extend([
                Argument::Number(key),
                Argument::Bytes(field.as_bytes()),
                Argument::Number(count),
            ]);
            self.arguments.extend(values.iter().map(|value| Argument::Bytes(value)));
        }
        let commands = self.commands(&txn.writes);
        self.arguments.push(Argument::Number(commands.len() as i64));
        for Command { name, key, arguments } in commands {
            let count = arguments.len() as i64;
            self.arguments.extend([
                Argument::Bytes(name.as_bytes()),
                Argument::Number(key),
                Argument::Number(count),
            ]);
            self.arguments.extend(arguments);
        }
    }

    /// Puts or deletes in one table become one command, as far as their order within that table allows.
    fn commands(&mut self, writes: &'a [Write]) -> Vec<Command<'a>> {
        let word = |word: &'a str| Argument::Bytes(word.as_bytes());
        let mut commands: Vec<Command<'a>> = Vec::new();
        let mut latest: HashMap<i64, usize> = HashMap::new();
        for write in writes {
            let (name, key, arguments) = match write {
                Write::Put(table, key, value) => {
                    ("HSET", self.key(table), vec![word(key), Argument::Bytes(value)])
                }
                Write::Delete(table, key) => ("HDEL", self.key(table), vec![word(key)]),
                Write::Index(index, key) => ("ZADD", self.key(index), vec![word("0"), word(key)]),
                Write::Unindex(index, key) => ("ZREM", self.key(index), vec![word(key)]),
                Write::Clear(name) => ("UNLINK", self.key(name), Vec::new()),
                Write::DeleteBlob(hash) => ("UNLINK", self.key(&blob_name(hash)), Vec::new()),
                Write::Append(log, value) => {
                    ("XADD", self.key(log), vec![word("*"), word("v"), Argument::Bytes(value)])
                }
                Write::Trim(log, Cursor(milliseconds, sequence)) => {
                    let first_kept = stream_id(Cursor(*milliseconds, sequence + 1));
                    ("XTRIM", self.key(log), vec![word("MINID"), Argument::Owned(first_kept.into())])
                }
                Write::Keep(log, count) => {
                    ("XTRIM", self.key(log), vec![word("MAXLEN"), Argument::Number(*count as i64)])
                }
                Write::Blob(blob) => {
                    ("SETNX", self.key(&blob_name(&blob.hash)), vec![Argument::Bytes(&blob.bytes)])
                }
            };
            match latest.get(&key).map(|&index| &mut commands[index]) {
                Some(last)
                    if last.name == name
                        && matches!(name, "HSET" | "HDEL")
                        && last.arguments.len() < MOST_ARGUMENTS =>
                {
                    last.arguments.extend(arguments);
                }
                _ => {
                    latest.insert(key, commands.len());
                    commands.push(Command { name, key, arguments });
                }
            }
        }
        commands
    }
}

/// About the bytes that `txn` sends.
pub fn weight(txn: &Txn) -> usize {
    let size = |write: &Write| match write {
        Write::Put(_, _, bytes) | Write::Append(_, bytes) => bytes.len(),
        Write::Blob(blob) => blob.bytes.len(),
        _ => 0,
    };
    txn.writes.iter().map(|write| 100 + size(write)).sum()
}

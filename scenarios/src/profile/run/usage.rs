//! CPU time and memory of each part, as the operating system counts them.

use std::collections::HashMap;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::profile::report::PartUsage;

/// Looking through every process for new children is costly, so only one sample in this many does it.
const SEARCH_EVERY: u32 = 10;

#[derive(Default)]
pub(super) struct Usage {
    system: System,
    parts: Vec<Watched>,
    samples: u32,
}

struct Watched {
    name: String,
    /// Whether its processes start others, as a user's command may.
    has_children: bool,
    /// Milliseconds of CPU at the start, and at the latest sample that the process lived to see.
    cpu: HashMap<Pid, (u64, u64)>,
    peak_bytes: u64,
}

impl Usage {
    pub fn watch(&mut self, name: &str, ids: impl IntoIterator<Item = Option<u32>>, has_children: bool) {
        let cpu = ids.into_iter().flatten().map(|id| (Pid::from_u32(id), (0, 0))).collect();
        self.parts.push(Watched { name: name.into(), has_children, cpu, peak_bytes: 0 });
    }

    /// CPU time is counted from here.
    pub fn start(&mut self) {
        self.sample();
        self.parts.iter_mut().flat_map(|part| part.cpu.values_mut()).for_each(|cpu| cpu.0 = cpu.1);
    }

    pub fn sample(&mut self) {
        if self.samples.is_multiple_of(SEARCH_EVERY) && self.parts.iter().any(|part| part.has_children) {
            self.find_children();
        }
        self.samples += 1;
        let known: Vec<Pid> = self.parts.iter().flat_map(|part| part.cpu.keys().copied()).collect();
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&known), true, wanted);
        for part in &mut self.parts {
            let mut bytes = 0;
            for (process, cpu) in
                part.cpu.iter_mut().filter_map(|(id, cpu)| Some((self.system.process(*id)?, cpu)))
            {
                cpu.1 = cpu.1.max(process.accumulated_cpu_time());
                bytes += process.memory();
            }
            part.peak_bytes = part.peak_bytes.max(bytes);
        }
    }

    fn find_children(&mut self) {
        let wanted = ProcessRefreshKind::nothing().without_tasks();
        self.system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        for part in self.parts.iter_mut().filter(|part| part.has_children) {
            while let Some((child, _)) = self.system.processes().iter().find(|(id, process)| {
                !part.cpu.contains_key(id)
                    && process.parent().is_some_and(|parent| part.cpu.contains_key(&parent))
            }) {
                part.cpu.insert(*child, (0, 0));
            }
        }
    }

    pub fn finish(mut self) -> Vec<PartUsage> {
        self.samples = 0;
        self.sample();
        let usage = |part: Watched| PartUsage {
            name: part.name,
            processes: part.cpu.len(),
            cpu_seconds: part.cpu.values().map(|(start, end)| end - start).sum::<u64>() as f64 / 1e3,
            peak_megabytes: part.peak_bytes as f64 / 1e6,
        };
        self.parts.into_iter().map(usage).collect()
    }
}

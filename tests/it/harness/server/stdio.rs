//! The mock MCP server's stdio transport: the test side of the pipes of `relay.sh`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::sync::{Arc, mpsc};
use std::thread;

use super::{MockServerState, TransportAction};
use crate::harness::*;

pub struct Relays {
    pub directory: TempDirectory,
    pid_pipe: File,
}

impl Relays {
    pub(super) fn start(state: Arc<MockServerState>) -> Self {
        let directory = TempDirectory::new();
        let pid_pipe = File::options()
            .read(true)
            .write(true)
            .open(directory.create_pipe("pids"))
            .unwrap();
        let (pids, path) = (
            BufReader::new(pid_pipe.try_clone().unwrap()).lines(),
            directory.get_path(""),
        );
        thread::spawn(move || {
            for pid in pids.map_while(Result::ok).take_while(|pid| !pid.is_empty()) {
                let (state, stem) = (state.clone(), format!("{path}{pid}"));
                thread::spawn(move || serve_process(state, &stem));
            }
        });
        directory.write_file("relay.sh", include_str!("relay.sh"));
        Self {
            directory,
            pid_pipe,
        }
    }

    pub fn build_entry(&self) -> Value {
        let relay = self.directory.get_path("relay.sh");
        json!({"command": "sh", "args": [relay, self.directory.get_path("")]})
    }
}

impl Drop for Relays {
    /// Writes an empty line, which stops the thread that reads `pid_pipe`.
    fn drop(&mut self) {
        self.pid_pipe.write_all(b"\n").ok();
    }
}

fn serve_process(state: Arc<MockServerState>, stem: &str) -> io::Result<()> {
    let stdin = BufReader::new(File::open(format!("{stem}.stdin"))?);
    let mut stdout = File::create(format!("{stem}.stdout"))?;
    let mut stderr = File::create(format!("{stem}.stderr"))?;
    let (out, outgoing) = mpsc::channel();
    state.add_listener(out.clone(), None);
    thread::spawn(move || {
        for line in stdin.lines().map_while(Result::ok) {
            state.receive_message(parse_json(&line), out.clone());
        }
        out.send(TransportAction::Close)
    });
    for out in outgoing {
        match out {
            TransportAction::JsonRpc(message) => {
                stdout.write_all(format!("{message}\n").as_bytes())?;
            }
            TransportAction::Stderr(text) => stderr.write_all(text.as_bytes())?,
            TransportAction::Close => break,
        }
    }
    Ok(())
}

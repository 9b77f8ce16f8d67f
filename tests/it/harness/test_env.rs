//! The environment of one test: mock servers, a temporary directory and environment variables.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::process::{ChildStdin, Command, Stdio};

use super::process::Process;
use super::*;

pub struct TestEnv {
    pub model: MockModel,
    /// The vision model, used after `with_vision_model`. Its descriptions are numbered.
    pub vision_model: MockModel,
    /// The MCP server `main`.
    pub server: MockMcpServer,
    /// The working directory, which is also `HOME`.
    pub directory: TempDirectory,
    pub clock: Clock,
    env: BTreeMap<String, String>,
    config: Value,
    shell_prelude: &'static str,
}

/// The exit code and output of a command.
pub struct CommandOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl TestEnv {
    pub fn new() -> Self {
        let directory = TempDirectory::new();
        let clock_path = directory.get_path("clock");
        let test_env = Self {
            model: MockModel::start(|_| respond_text("Done.")),
            vision_model: MockModel::start(|count| respond_text(&format!("Description {count}."))),
            server: MockMcpServer::start(),
            directory,
            clock: Clock::new(&clock_path),
            env: BTreeMap::new(),
            config: json!({}),
            shell_prelude: "",
        };
        let (home, upstream) = (
            test_env.directory.get_path(""),
            test_env.model.get_url("/v1"),
        );
        test_env
            .with_env("PATH", "/usr/bin:/bin")
            .with_env("HOME", &home)
            .with_env("DATA_DIR", home + "data")
            .with_env("FLYBRIDGE_TEST_CLOCK", clock_path)
            .with_env("API_PORT", 0)
            .with_env("API_KEY", KEY)
            .with_env("MODEL_API_BASE", upstream)
            .with_transport(Transport::Stdio)
    }

    pub fn with_env(mut self, name: &str, value: impl Display) -> Self {
        self.env.insert(name.into(), value.to_string());
        self
    }

    pub fn with_upstream(self, upstream: Upstream) -> Self {
        self.model.set_upstream(upstream);
        self
    }

    pub fn with_vision_model(self) -> Self {
        let url = self.vision_model.get_url("/v1");
        self.with_env("VISION_API_BASE_URL", url)
    }

    /// Replaces the tools of `main`.
    pub fn with_tools(self, tools: impl IntoIterator<Item = Value>) -> Self {
        self.server
            .update_script(|script| script.tools = tools.into_iter().collect());
        self
    }

    /// Sets the MCP revision of `main`.
    pub fn with_revision(self, revision: &'static str) -> Self {
        self.server
            .update_script(|script| script.revision = revision);
        self
    }

    /// Makes `main` the only configured server, over `transport`.
    pub fn with_transport(mut self, transport: Transport) -> Self {
        self.config["mcpServers"] = json!({"main": self.server.build_entry(transport)});
        self.with_config(json!({}))
    }

    /// Merges `entry` into the config entry of the server `name`, creating it if necessary.
    pub fn with_server_entry(self, name: &str, entry: Value) -> Self {
        self.with_config(json!({"mcpServers": {name: entry}}))
    }

    /// Adds a server that runs the shell script `script` in the subdirectory `shared`.
    pub fn with_shell_server(self, name: &str, script: &str) -> Self {
        let directory = self.directory.get_path("shared");
        std::fs::create_dir_all(&directory).unwrap();
        let entry = json!({"command": "sh", "args": ["-c", script], "cwd": directory});
        self.with_server_entry(name, entry)
    }

    /// Runs `main` through the shell script `script`, with `SERVER` replaced by its command line.
    pub fn with_server_wrapper(self, script: &str) -> Self {
        let script = script.replace("SERVER", &self.server.get_command_line());
        self.with_shell_server("main", &script)
    }

    /// Lets a sandboxed server use the mock, although its entry does not name the mock's directory.
    pub fn with_mock_linked_into_home(self) -> Self {
        let entry = self.server.build_entry(Transport::Stdio);
        let link = self.directory.get_path("mock");
        std::os::unix::fs::symlink(entry["args"][1].get_text(), link).unwrap();
        self
    }

    pub fn without_config(self) -> Self {
        std::fs::remove_file(self.directory.get_path("servers_config.json")).unwrap();
        self
    }

    pub fn with_config(mut self, extra: Value) -> Self {
        self.config = merge_json(self.config, extra);
        self.rewrite_config(&self.config);
        self
    }

    pub fn rewrite_config(&self, text: impl Display) {
        self.directory
            .write_file("servers_config.json", text.to_string());
    }

    /// Sets shell commands to run before the binary, such as `ulimit`.
    pub fn with_shell_prelude(mut self, shell_prelude: &'static str) -> Self {
        self.shell_prelude = shell_prelude;
        self
    }

    /// Runs `flybridge` with `args` and waits for it to exit.
    #[track_caller]
    pub fn run_command(&self, args: &[&str]) -> CommandOutput {
        self.run_interactive_command(args, |_| {})
    }

    /// Like `run_command`, but calls `interact`, which may read the file `stdout` and write to
    /// stdin.
    #[track_caller]
    pub fn run_interactive_command(
        &self,
        args: &[&str],
        interact: impl FnOnce(&mut ChildStdin),
    ) -> CommandOutput {
        let stdout = File::create(self.directory.get_path("stdout")).unwrap();
        let mut process = self.spawn(&[&["flybridge"], args].concat(), stdout.into());
        interact(&mut process.child.stdin.take().unwrap());
        let code = process.wait_for_exit();
        CommandOutput {
            code,
            stdout: self.directory.read_file("stdout"),
            stderr: process.read_log(),
        }
    }

    /// Spawns `flybridge` or `vision-mcp` without inheriting the test's environment variables.
    pub(super) fn spawn(&self, argv: &[&str], stdout: Stdio) -> Process {
        let program = match argv[0] {
            "vision-mcp" => env!("CARGO_BIN_EXE_vision-mcp"),
            _ => env!("CARGO_BIN_EXE_flybridge"),
        };
        let mut command = Command::new("/bin/sh");
        command.args([
            "-c",
            &format!("{}\nexec \"$0\" \"$@\"", self.shell_prelude),
            program,
        ]);
        command
            .args(&argv[1..])
            .env_clear()
            .envs(&self.env)
            .current_dir(self.directory.get_path(""));
        Process::spawn(
            command.stdin(Stdio::piped()).stdout(stdout),
            self.directory.get_path("stderr"),
        )
    }
}

impl CommandOutput {
    /// Asserts exit code 0 and returns stdout.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts exit code 1 or 2, which excludes a panic, and returns stdout and stderr.
    #[track_caller]
    pub fn expect_failure(self) -> String {
        let output = self.stdout + &self.stderr;
        assert!(
            matches!(self.code, Some(1 | 2)),
            "unexpected exit code {:?}: {output}",
            self.code
        );
        output
    }
}

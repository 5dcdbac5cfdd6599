//! Real servers that a test starts on loopback, and that end with it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use crate::support::*;

pub struct Daemon {
    pub port: u16,
    child: Child,
    folder: tempfile::TempDir,
}

/// Whether this very process listens on the port, and not another that took it first.
fn listens(process: u32, port: u16) -> bool {
    let tables =
        ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default()).concat();
    let rows = tables.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let sockets = rows.filter(|row| row[1].ends_with(&format!(":{port:04X}")) && row[3] == "0A");
    let sockets: Vec<PathBuf> = sockets.map(|row| format!("socket:[{}]", row[9]).into()).collect();
    let mut open = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    open.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| sockets.contains(&target)))
}

/// A CA, and a certificate of its own for the server and for the client.
const CERTIFICATES: &str = "
new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=$1 -keyout $1.key -out $1.pem $2; }
new ca
signed='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1'
new server \"$signed\"
new client \"$signed\"
new stranger '-addext basicConstraints=CA:FALSE'";

pub fn certificates() -> tempfile::TempDir {
    let keys = tempfile::tempdir().unwrap();
    run(Command::new("sh").args(["-ec", CERTIFICATES]).current_dir(&keys)).ok();
    keys
}

impl Daemon {
    /// `command` gets a directory of its own, which any user can reach, and a port.
    pub fn start(command: impl Fn(&Path, u16) -> Command) -> Self {
        let mut said = String::new();
        for _ in 0..3 {
            let folder = tempfile::tempdir().unwrap();
            fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
            fs::create_dir(folder.path().join("www")).unwrap();
            fs::set_permissions(folder.path().join("www"), PermissionsExt::from_mode(0o777)).unwrap();
            let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let log = fs::File::create(folder.path().join("log")).unwrap();
            let mut command = command(folder.path(), port);
            let child = command.process_group(0).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
            let mut daemon = Self { port, child, folder };
            let outcome = || match daemon.child.try_wait().unwrap() {
                Some(_) => Some(false),
                None => listens(daemon.child.id(), port).then_some(true),
            };
            if eventually(outcome) {
                return daemon;
            }
            said = daemon.log();
        }
        panic!("a server does not start: {said}");
    }

    /// `server` is the inside of a `server` block, after the address in its `listen` line. It serves `www`.
    pub fn nginx(server: &str) -> Self {
        Self::start(|folder, port| {
            let top = folder.display();
            let dav = "load_module /usr/lib/nginx/modules/ngx_http_dav_ext_module.so;";
            let temporary =
                ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|one| format!("{one}_temp_path {top}/{one};"));
            let text = format!(
                "{} daemon off; master_process off; pid {top}/pid; events {{}}\n\
                 http {{ access_log {top}/requests; {} server {{ root {top}/www; listen 127.0.0.1:{port} {server} }} }}",
                if server.contains("dav_ext") { dav } else { "" },
                temporary.join(" "),
            );
            fs::write(folder.join("nginx.conf"), text).unwrap();
            let mut command = Command::new("nginx");
            command.args(["-e", "stderr", "-c"]).arg(folder.join("nginx.conf"));
            command
        })
    }

    /// Serves `url` over TLS, with the server's of `certificates`.
    pub fn tls_before(url: &str, keys: &Path) -> Self {
        let keys = keys.display();
        Self::nginx(&format!(
            "ssl; ssl_certificate {keys}/server.pem; ssl_certificate_key {keys}/server.key; location / {{ proxy_pass {url}; }}"
        ))
    }

    /// A forward proxy, for the user `me` with the password `hunter2`. Its log names each request.
    pub fn tinyproxy() -> Self {
        Self::start(|folder, port| {
            let text = format!(
                "Listen 127.0.0.1\nPort {port}\nBasicAuth me hunter2\nLogLevel Connect\nLogFile \"{}/requests\"\n",
                folder.display()
            );
            fs::write(folder.join("proxy.conf"), text).unwrap();
            let mut command = Command::new("tinyproxy");
            command.arg("-dc").arg(folder.join("proxy.conf"));
            command
        })
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://127.0.0.1:{}", self.port)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        ["log", "requests"].map(|name| fs::read_to_string(self.path(name)).unwrap_or_default()).concat()
    }

    /// To it and all its children.
    pub fn signal(&self, signal: i32) {
        let group = rustix::process::Pid::from_child(&self.child);
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::from_named_raw(signal).unwrap());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        let _ = self.child.wait();
    }
}

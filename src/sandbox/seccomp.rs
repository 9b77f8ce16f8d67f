//! Builds the seccomp filter, which closes what Landlock does not control (see `seccomp(2)`).

use crate::os::confinement::Instruction;

/// Classic BPF opcodes.
const LOAD_WORD: u16 = 0x20;
const AND: u16 = 0x54;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_ANY_BIT: u16 = 0x45;
const RETURN: u16 = 0x06;

/// Offsets in `struct seccomp_data`.
const SYSCALL_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

/// `AUDIT_ARCH_*`, on the little-endian architectures that the filter supports.
pub const ARCHITECTURE: Option<u32> = cfg_select! {
    target_arch = "x86_64" => Some(0xc000_003e),
    target_arch = "aarch64" => Some(0xc000_00b7),
    target_arch = "riscv64" => Some(0xc000_00f3),
    target_arch = "arm" => Some(0x4000_0028),
    _ => None,
};

const X32_SYSCALL_BIT: u32 = 0x4000_0000;
const SOCKET_TYPE_MASK: u32 = 0xf;

/// The sockets that a process may create.
#[derive(Clone, Copy, PartialEq)]
pub enum Sockets {
    All,
    /// Connected stream pairs are always allowed.
    Only {
        tcp: bool,
        unix: bool,
    },
}

/// Tests the low 32 bits of a system call's argument: `(index, mask, expected value)`.
type Condition = (u32, u32, i32);

#[derive(Default)]
struct Filter(Vec<Instruction>);

pub fn build_filter(sockets: Sockets) -> Vec<Instruction> {
    let allow = libc::SECCOMP_RET_ALLOW;
    let [deny, unsupported] =
        [libc::EACCES, libc::ENOSYS].map(|errno| libc::SECCOMP_RET_ERRNO | errno as u32);
    let is = |index: u32, value: i32| (index, u32::MAX, value);
    let mut filter = Filter::default();

    // Other ABIs have other system call numbers.
    filter.push(LOAD_WORD, ARCHITECTURE_OFFSET, 0, 0);
    filter.push(JUMP_IF_EQUAL, ARCHITECTURE.unwrap_or_default(), 1, 0);
    filter.push(RETURN, unsupported, 0, 0);
    filter.push(LOAD_WORD, SYSCALL_OFFSET, 0, 0);
    filter.push(JUMP_IF_ANY_BIT, X32_SYSCALL_BIT, 0, 1);
    filter.push(RETURN, unsupported, 0, 0);

    // io_uring bypasses this filter, and the kernel's keyrings contain the user's credentials.
    for syscall in [
        libc::SYS_io_uring_setup,
        libc::SYS_keyctl,
        libc::SYS_add_key,
        libc::SYS_request_key,
    ] {
        filter.add_rule(syscall, &[], unsupported);
    }
    // These type into the user's terminal.
    for request in [libc::TIOCSTI, libc::TIOCLINUX] {
        filter.add_rule(libc::SYS_ioctl, &[(1, u32::MAX, request as _)], deny);
    }
    if let Sockets::Only { tcp, unix } = sockets {
        let has_type = |socket_type| (1, SOCKET_TYPE_MASK, socket_type);
        if unix {
            filter.add_rule(libc::SYS_socket, &[is(0, libc::AF_UNIX)], allow);
        } else {
            // A datagram pair can send to any named socket.
            for socket_type in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
                filter.add_rule(libc::SYS_socketpair, &[has_type(socket_type)], deny);
            }
        }
        // Landlock's port rule covers neither MPTCP nor, on older kernels, TCP Fast Open.
        for protocol in [0, libc::IPPROTO_TCP].into_iter().filter(|_| tcp) {
            let conditions = [
                is(0, libc::AF_INET),
                has_type(libc::SOCK_STREAM),
                is(2, protocol),
            ];
            filter.add_rule(libc::SYS_socket, &conditions, allow);
        }
        filter.add_rule(libc::SYS_socket, &[], deny);
        for (syscall, index) in [
            (libc::SYS_sendto, 3),
            (libc::SYS_sendmsg, 2),
            (libc::SYS_sendmmsg, 3),
        ] {
            let is_fast_open = (index, libc::MSG_FASTOPEN as u32, libc::MSG_FASTOPEN);
            filter.add_rule(syscall, &[is_fast_open], deny);
        }
    }
    filter.push(RETURN, allow, 0, 0);
    filter.0
}

impl Filter {
    /// Appends code that returns `action` for `syscall` if all `conditions` hold.
    fn add_rule(&mut self, syscall: libc::c_long, conditions: &[Condition], action: u32) {
        let mut instructions_to_skip = 3 * conditions.len() as u8 + 1;
        self.push(LOAD_WORD, SYSCALL_OFFSET, 0, 0);
        self.push(JUMP_IF_EQUAL, syscall as u32, 0, instructions_to_skip);
        for (index, mask, value) in conditions {
            instructions_to_skip -= 3;
            self.push(LOAD_WORD, ARGUMENTS_OFFSET + 8 * index, 0, 0);
            self.push(AND, *mask, 0, 0);
            self.push(JUMP_IF_EQUAL, *value as u32, 0, instructions_to_skip);
        }
        self.push(RETURN, action, 0, 0);
    }

    fn push(&mut self, code: u16, operand: u32, jump_if_true: u8, jump_if_false: u8) {
        self.0.push(Instruction {
            code,
            jt: jump_if_true,
            jf: jump_if_false,
            k: operand,
        });
    }
}

//! HotSpot. [`reader`] names its methods. It can also be asked for a perf map, and perf's JVMTI agent
//! makes it write a jitdump.

pub(crate) mod abi;
mod asker;
mod attach;
mod blob;
mod code_cache;
mod counters;
#[cfg(any(test, feature = "internals"))]
pub(crate) mod fuzz;
mod layout;
mod method;
mod names;
pub(super) mod options;
mod reader;
mod readiness;
mod scopes;
mod stream;
mod tables;
#[cfg(test)]
mod tests;

pub(crate) use self::asker::JvmAsker;
use self::names::{INTERPRETER, from_descriptors, method, split};
use super::command_line::CommandLine;
use super::library::Library;
use super::name::JitName;
use super::runtime::{Runtime, loads};
use super::switches::{ASK_JVM, NO_READ_MEMORY};
use crate::profile::{Process, Reason};
use crate::unwind::Role;

pub(super) const KEEPS_FRAME_POINTERS: &str = "-XX:+PreserveFramePointer";

pub(super) static JVM: Runtime = Runtime {
    command_line: Some(CommandLine {
        naming: "-jar -m --module",
        valued: "-cp -classpath --class-path -p --module-path --upgrade-module-path --add-modules \
                 --limit-modules --add-opens --add-exports --add-reads --patch-module \
                 --enable-native-access --source",
        plain: "-X* -D* -ea* -da* -server -agent* -javaagent* -verbose* --enable-preview",
        inline: "",
        extensions: "jar war java class",
    }),
    library: Some(Library {
        has: |name| {
            let packages = ["java.", "javax.", "jdk.", "sun.", "com.sun."];
            name.function == INTERPRETER || packages.iter().any(|it| name.function.starts_with(it))
        },
        // After the JDK's come Tomcat's, Jetty's and Netty's.
        idlers: &[
            "ThreadPoolExecutor.getTask",
            "ForkJoinPool.awaitWork",
            "ServerSocket.accept",
            "ServerSocketChannelImpl.accept",
            "SelectorImpl.select",
            "TaskQueue.take",
            "TaskQueue.poll",
            "Runner.idleJobPoll",
            "Native.epollWait",
        ],
    }),
    interpreter_loops: &[INTERPRETER],
    is_program: |name| name == "java",
    libraries: &["libjvm.so"],
    switches: &[KEEPS_FRAME_POINTERS],
    attach: Some(reader::attach),
    instead,
    whole_stacks: Some("run java with -XX:+PreserveFramePointer"),
    missing_code: Some(
        "a JVM's map is a snapshot, so run jitsym with --ask-jvm, which renews it as needed",
    ),
    split_unmistakable: |name| from_descriptors(name).map(JitName::new),
    split_ambiguous: split,
    respells: |map_name, dump_name| {
        from_descriptors(dump_name).is_some_and(|name| method(map_name) == Some(&name))
    },
    ..Runtime::new(
        "JVM",
        "run jitsym with --ask-jvm, or run `jcmd PID Compiler.perfmap`",
    )
};

/// Whether HotSpot is loaded. The program's name is not proof enough for sending a signal, and
/// OpenJ9, which has a libjvm.so too, answers that signal with a dump of its threads.
pub(crate) fn is_jvm(process: &Process) -> bool {
    loads(process, "libjvm.so") && !loads(process, "libj9vm")
}

fn instead(process: &Process, reason: Reason) -> Option<&'static str> {
    if !process.has_switch(ASK_JVM) {
        let advice = "run jitsym without --no-read-memory, or with --ask-jvm";
        return process.has_switch(NO_READ_MEMORY).then_some(advice);
    }
    Some(match reason {
        Reason::NotAnnounced => {
            "that code came and went between two maps; perf's JVMTI agent announces all of it"
        }
        _ => {
            "jitsym has asked the JVM for its map, and got none; a warning says why, unless it ended too soon"
        }
    })
}

pub(super) fn role(name: &str) -> Option<Role> {
    (name == INTERPRETER).then_some(Role::Interpreter)
}

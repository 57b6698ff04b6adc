//! Carrying out librdmacm's commands.

use cm::{Address, Answer, Call, IdOption, Info, Nearby, Service, space};
use control::QpState;
use nix::errno::Errno;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::channels::{Channel, Subject};
use super::layouts::{address_in, address_out, param_in, qp_attr_out};
use crate::ProgramMemory;
use crate::abi::*;
use crate::command::fitted;
use crate::error::{Result, refuse, require};

/// `ib_path_rec_data`: its flags, a reserved word, and a PathRecord (include/uapi/rdma/ib_user_sa.h).
const PATH_DATA: usize = 72;
/// `IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL`.
const PRIMARY_PATH: u32 = 0x2b;
/// `IB_CM_REJ_CONSUMER_DEFINED`.
const CONSUMER_REJECTS: u8 = 28;
/// `IB_EVENT_COMM_EST`.
const COMMUNICATION_ESTABLISHED: u32 = 4;
/// What newer programs have added at the end of some requests and responses.
const EXTENSION: usize = 8;

struct Command<'a> {
    body: &'a [u8],
    /// The room for the response.
    room: usize,
    memory: &'a dyn ProgramMemory,
}

impl Command<'_> {
    fn request<T: FromBytes + IntoBytes>(&self) -> T {
        fitted(self.body)
    }

    /// Checks the room and the address of a response, so that a command that fails for them changes nothing.
    fn expect(&self, address: u64, least: usize) -> Result<()> {
        if self.room < least {
            return refuse(Errno::ENOSPC, "the room for the response is too short");
        }
        self.memory.write(address, &vec![0; least])
    }

    fn respond(&self, address: u64, response: &[u8]) -> Result<()> {
        self.memory.write(address, &response[..response.len().min(self.room)])
    }

    fn respond_with(&self, address: u64, number: impl FnOnce() -> Result<u32>) -> Result<()> {
        self.expect(address, size_of::<u32>())?;
        self.respond(address, number()?.as_bytes())
    }
}

impl Channel {
    /// Fails with EAGAIN if it asks for an event and there is none.
    pub fn write(&self, bytes: &[u8], memory: &dyn ProgramMemory) -> Result<()> {
        let (header, rest) = rdma_ucm_cmd_hdr::read_from_prefix(bytes).or(Err(Errno::EINVAL))?;
        let body = rest.get(..header.in_.into()).ok_or(Errno::EINVAL)?;
        let command = Command { body, room: header.out.into(), memory };
        match header.cmd {
            RDMA_USER_CM_CMD_CREATE_ID => {
                let request: rdma_ucm_create_id = command.request();
                command.respond_with(request.response, || self.create(&request))
            }
            RDMA_USER_CM_CMD_DESTROY_ID => {
                let rdma_ucm_destroy_id { response, id, .. } = command.request();
                command.respond_with(response, || self.destroy(id))
            }
            RDMA_USER_CM_CMD_LEAVE_MCAST => {
                let rdma_ucm_destroy_id { response, id, .. } = command.request();
                command.respond_with(response, || self.leave(id))
            }
            RDMA_USER_CM_CMD_MIGRATE_ID => {
                let rdma_ucm_migrate_id { response, id, fd } = command.request();
                command.respond_with(response, || self.adopt(id, fd.cast_signed()))
            }
            RDMA_USER_CM_CMD_JOIN_MCAST => {
                let request: rdma_ucm_join_mcast = command.request();
                command.respond_with(request.response, || self.join(&request))
            }
            RDMA_USER_CM_CMD_GET_EVENT => {
                let rdma_ucm_get_event { response } = command.request();
                // The oldest programs also lack a reserved word.
                command.expect(response, size_of::<rdma_ucm_event_resp>() - EXTENSION - 4)?;
                self.next_event(|event| command.respond(response, event.as_bytes()))
            }
            RDMA_USER_CM_CMD_INIT_QP_ATTR => {
                let rdma_ucm_init_qp_attr { response, id, qp_state } = command.request();
                command.expect(response, size_of::<ib_uverbs_qp_attr>())?;
                let state = [QpState::Reset, QpState::Init, QpState::Rtr, QpState::Rts].get(qp_state as usize).copied();
                match self.call(id, Call::QpAttr(state.ok_or(Errno::EINVAL)?))? {
                    Answer::QpAttr(attr, mask) => command.respond(response, qp_attr_out(&attr, mask).as_bytes()),
                    _ => Err(Errno::EPROTO.into()),
                }
            }
            RDMA_USER_CM_CMD_QUERY => self.query(&command),
            RDMA_USER_CM_CMD_ACCEPT => self.accept(&command.request()),
            other => call_of(other, &command).and_then(|(id, call)| self.call(id, call)).map(drop),
        }
    }

    fn create(&self, request: &rdma_ucm_create_id) -> Result<u32> {
        // The numbers are those of `ibv_qp_type`.
        let service = match (request.ps, request.qp_type) {
            (space::TCP, _) | (space::IB, 2) => Service::Rc,
            (space::UDP | space::IPOIB, _) | (space::IB, 4) => Service::Ud,
            (space::IB, 3) => Service::Uc,
            (space::IB, 9) => Service::XrcInitiator,
            (space::IB, 10) => Service::XrcTarget,
            _ => return refuse(Errno::EINVAL, "there is no such port space or kind of queue pair"),
        };
        let Answer::Id(id) = self.call(0, Call::CreateId { space: request.ps, service })? else {
            return Err(Errno::EPROTO.into());
        };
        self.state().ids.insert(id, Subject { uid: request.uid, owner: self.number, reported: 0 });
        Ok(id)
    }

    fn accept(&self, request: &rdma_ucm_accept) -> Result<()> {
        let param = param_in(&request.conn_param);
        // The next event may come before the answer.
        if let Some(id) = self.state().ids.get_mut(&request.id).filter(|id| param.is_some() && id.owner == self.number)
        {
            id.uid = request.uid;
        }
        self.call(request.id, Call::Accept(param)).map(drop)
    }

    fn join(&self, request: &rdma_ucm_join_mcast) -> Result<u32> {
        require(u32::from(request.join_flags) < RDMA_MC_JOIN_FLAG_RESERVED, "there is no such way to join")?;
        let (address, group) = (address_in(&request.addr, request.addr_size)?, self.state().new_number());
        let is_send_only = u32::from(request.join_flags) == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER;
        self.state().groups.insert(group, Subject { uid: request.uid, owner: request.id, reported: 0 });
        let joined = self.call(request.id, Call::Join { group, address, is_send_only });
        joined.map(|_| group).inspect_err(|_| _ = self.state().groups.remove(&group))
    }

    fn query(&self, command: &Command) -> Result<()> {
        let rdma_ucm_query { response, id, option } = command.request();
        let Answer::Info(info) = self.call(id, Call::Query)? else { return Err(Errno::EPROTO.into()) };
        let Info { source, destination, node_guid, port, p_key, sgid, dgid, path, .. } = *info;
        let as_gid = |gid, address: Option<Address>| match address {
            Some(Address::Ib { .. }) => address,
            _ => Some(Address::Ib { gid, p_key, service_id: address.map_or(0, Address::port).into() }),
        };
        let addresses = match option {
            RDMA_USER_CM_QUERY_ADDR => [source, destination],
            RDMA_USER_CM_QUERY_GID => [as_gid(sgid, source), as_gid(dgid, destination)],
            RDMA_USER_CM_QUERY_PATH => {
                command.expect(response, 8)?;
                let data = path.iter().flat_map(|record| [[PRIMARY_PATH, 0].as_bytes(), record].concat());
                let all: Vec<u8> = [path.is_some().into(), 0u32].as_bytes().iter().copied().chain(data).collect();
                return command.respond(response, &all);
            }
            _ => return Err(Errno::ENOSYS.into()),
        };
        command.expect(response, size_of::<rdma_ucm_query_addr_resp>() - EXTENSION)?;
        let [(src_addr, src_size), (dst_addr, dst_size)] = addresses.map(address_out);
        let answer = rdma_ucm_query_addr_resp {
            node_guid: node_guid.to_be(),
            port_num: port,
            pkey: p_key.to_be(),
            src_size,
            dst_size,
            src_addr,
            dst_addr,
            // Without netlink, librdmacm knows devices by their GUIDs alone.
            ibdev_index: u32::MAX,
            ..FromZeros::new_zeroed()
        };
        command.respond(response, answer.as_bytes())
    }
}

/// The id and the call of a command that has no response.
fn call_of(number: u32, command: &Command) -> Result<(u32, Call)> {
    let (first_word, nearby) = (command.request::<u32>(), Nearby::default());
    Ok(match number {
        RDMA_USER_CM_CMD_BIND => {
            let rdma_ucm_bind { id, addr_size, addr, .. } = command.request();
            (id, Call::Bind(address_in(&addr, addr_size)?, nearby))
        }
        RDMA_USER_CM_CMD_RESOLVE_ADDR => {
            let request: rdma_ucm_resolve_addr = command.request();
            let source =
                (request.src_size != 0).then(|| address_in(&request.src_addr, request.src_size)).transpose()?;
            let destination = address_in(&request.dst_addr, request.dst_size)?;
            (request.id, Call::ResolveAddr { source, destination, nearby, timeout: request.timeout_ms })
        }
        RDMA_USER_CM_CMD_RESOLVE_ROUTE => {
            (first_word, Call::ResolveRoute { timeout: command.request::<rdma_ucm_resolve_route>().timeout_ms })
        }
        RDMA_USER_CM_CMD_CONNECT => {
            let rdma_ucm_connect { conn_param, id, .. } = command.request();
            (id, Call::Connect(param_in(&conn_param).ok_or(Errno::EINVAL)?))
        }
        RDMA_USER_CM_CMD_REJECT => {
            let rdma_ucm_reject { id, private_data_len, reason, private_data, .. } = command.request();
            let reason = if reason == 0 { CONSUMER_REJECTS } else { reason }.into();
            (id, Call::Reject { reason, private_data: private_data[..private_data_len.into()].into() })
        }
        RDMA_USER_CM_CMD_LISTEN => (first_word, Call::Listen),
        RDMA_USER_CM_CMD_DISCONNECT => (first_word, Call::Disconnect),
        RDMA_USER_CM_CMD_NOTIFY => {
            require(command.request::<rdma_ucm_notify>().event == COMMUNICATION_ESTABLISHED, "there is no other path")?;
            (first_word, Call::Notify)
        }
        RDMA_USER_CM_CMD_SET_OPTION => option_of(command)?,
        ..=RDMA_USER_CM_CMD_JOIN_MCAST => return refuse(Errno::ENOSYS, "our rdma_cm lacks that command"),
        _ => return refuse(Errno::EINVAL, "there is no such command"),
    })
}

fn option_of(command: &Command) -> Result<(u32, Call)> {
    let rdma_ucm_set_option { optval, id, level, optname, optlen } = command.request();
    require(optlen as usize <= 64 * PATH_DATA, "the option is too long")?;
    let mut value = vec![0; optlen as usize];
    command.memory.read(optval, &mut value)?;
    let option = match (level, optname, &value[..]) {
        (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &[byte]) => IdOption::TypeOfService(byte),
        (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &[byte]) => IdOption::AckTimeout(byte),
        (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, [_, _, _, _]) => IdOption::ReuseAddress(value != [0; 4]),
        (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, [_, _, _, _]) => IdOption::OwnFamilyOnly(value != [0; 4]),
        (RDMA_OPTION_ID, ..=RDMA_OPTION_ID_ACK_TIMEOUT, _) => {
            return refuse(Errno::EINVAL, "the option has another size");
        }
        (RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, _) => {
            let path = value.chunks_exact(PATH_DATA).find(|data| fitted::<u32>(data) == PRIMARY_PATH);
            return Ok((id, Call::SetPath(path.ok_or(Errno::EINVAL)?[8..].into())));
        }
        _ => return refuse(Errno::ENOSYS, "there is no such option"),
    };
    Ok((id, Call::SetOption(option)))
}

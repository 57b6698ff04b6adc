# A skeleton that has not been built on FreeBSD. docs/install.md says how to complete it.
PORTNAME=	qpzero
DISTVERSION=	0.1.0
CATEGORIES=	net sysutils

MAINTAINER=	ports@FreeBSD.org
COMMENT=	ConnectX port types, InfiniBand subnet manager and diagnostics

LICENSE=	APACHE20 MIT
LICENSE_COMB=	dual
LICENSE_FILE_APACHE20=	${WRKSRC}/LICENSE-APACHE
LICENSE_FILE_MIT=	${WRKSRC}/LICENSE-MIT

ONLY_FOR_ARCHS=	amd64
ONLY_FOR_ARCHS_REASON=	only amd64 has been linked

USES=		cargo
USE_RC_SUBR=	qpzero qpzero_monitor qpzero_ports

GENERATED=	${WRKDIR}/generated
STOCK_LINKS=	libexec/qpzero

post-install:
	${STRIP_CMD} ${STAGEDIR}${PREFIX}/bin/qpzero
	${STAGEDIR}${PREFIX}/bin/qpzero generate ${GENERATED}
.for folder in etc/devd share/bash-completion/completions share/fish/vendor_completions.d \
	share/qpzero share/zsh/site-functions ${STOCK_LINKS}
	${MKDIR} ${STAGEDIR}${PREFIX}/${folder}
.endfor
	${INSTALL_DATA} ${WRKSRC}/packaging/qpzero.toml ${STAGEDIR}${PREFIX}/etc/qpzero.toml.sample
	${INSTALL_DATA} ${WRKSRC}/packaging/monitoring/* ${STAGEDIR}${PREFIX}/share/qpzero
	${INSTALL_DATA} ${FILESDIR}/devd.conf ${STAGEDIR}${PREFIX}/etc/devd/qpzero.conf
	${INSTALL_DATA} ${GENERATED}/qpzero.bash ${STAGEDIR}${PREFIX}/share/bash-completion/completions/qpzero
	${INSTALL_DATA} ${GENERATED}/qpzero.fish ${STAGEDIR}${PREFIX}/share/fish/vendor_completions.d
	${INSTALL_DATA} ${GENERATED}/_qpzero ${STAGEDIR}${PREFIX}/share/zsh/site-functions
	${INSTALL_MAN} ${GENERATED}/man8/* ${STAGEDIR}${PREFIX}/share/man/man8
	${LS} ${GENERATED}/man8 | ${SED} 's|.*|share/man/man8/&.gz|' >>${TMPPLIST}
	while read name; do \
		${LN} -sf ../../bin/qpzero ${STAGEDIR}${PREFIX}/${STOCK_LINKS}/$$name; \
		${ECHO_CMD} ${STOCK_LINKS}/$$name >>${TMPPLIST}; \
	done <${WRKSRC}/packaging/stock-names

.include <bsd.port.mk>

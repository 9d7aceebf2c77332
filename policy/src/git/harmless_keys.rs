//! The keys of git's config that name no program and no file to load, each with the values that keep it so.
//!
//! It covers `git help --config` of git 2.56, and a few keys of git-lfs, gh and VS Code.
//! `policy/tests/git_config.rs` lists those that are left out on purpose.

/// git may give a meaning to other values one day, as it gave `extensions.refStorage` a path.
pub(super) enum Values {
    /// A switch, a number, a date, a colour or a few words.
    Words,
    OneOf(&'static [&'static str]),
    /// A branch, a refspec or a pattern.
    Name,
    /// A remote's name, a path, or a URL that needs no helper from outside git.
    Url,
    /// Several of those.
    Urls,
    /// Shown, stored or sent, and never acted on.
    Text,
    /// A format that cannot start a new line, which in a rebase's list would be a command.
    OneLineFormat,
    /// One of git's everyday commands, with options that start no program and write no file.
    PlainAlias,
    /// The start of a URL, which git replaces by the key's subsection.
    Rewritten,
}

const SWITCH: Values = Values::OneOf(&["true", "false", "yes", "no", "on", "off", "1", "0"]);

pub(super) const HARMLESS: &[(Values, &str)] = &[
    (
        Values::Words,
        "add.ignore-errors add.ignoreerrors advice.* am.keepcr am.messageid am.threeway apply.ignorewhitespace
        apply.whitespace
        bitmappseudomerge.*.decay bitmappseudomerge.*.maxmerges bitmappseudomerge.*.samplerate
        bitmappseudomerge.*.stablesize bitmappseudomerge.*.stablethreshold bitmappseudomerge.*.threshold
        blame.blankboundary blame.coloring blame.markignoredlines blame.markunblamablelines blame.showemail
        blame.showroot branch.*.deletemerged branch.*.rebase branch.autosetupmerge branch.autosetuprebase
        branch.sort bundle.heuristic bundle.mode bundle.version checkout.guess checkout.thresholdforparallelism
        checkout.workers clean.requireforce clone.filtersubmodules clone.rejectshallow color.* color.*.*
        column.branch column.clean column.status column.tag column.ui commit.cleanup commit.gpgsign
        commit.status commit.verbose commitgraph.changedpaths commitgraph.changedpathsversion
        commitgraph.generationversion commitgraph.maxnewfilters commitgraph.readchangedpaths completion.commands
        core.abbrev core.autocrlf core.bare core.bigfilethreshold core.checkroundtripencoding core.checkstat
        core.commitgraph core.compression core.configlocktimeout core.createobject core.deltabasecachelimit
        core.eol core.filemode core.filesreflocktimeout core.fscache core.fsmonitorhookversion core.fsync
        core.fsyncmethod core.fsyncobjectfiles core.hidedotfiles core.ignorecase core.ignorestat
        core.lockfilepid core.logallrefupdates core.longpaths core.loosecompression core.maxtreedepth
        core.multipackindex core.packedgitlimit core.packedgitwindowsize core.packedrefstimeout
        core.precomposeunicode core.prefersymlinkrefs core.preloadindex core.protecthfs core.protectntfs
        core.quotepath core.repositoryformatversion core.restrictinheritedhandles core.safecrlf
        core.sharedrepository core.sparsecheckout core.sparsecheckoutcone core.splitindex core.symlinks
        core.trustctime core.unsetenvvars core.untrackedcache core.usereplacerefs core.warnambiguousrefs
        core.whitespace credential.interactive credential.protectprotocol credential.sanitizeprompt
        credential.usehttppath credential.*.usehttppath credentialcache.ignoresighup
        credentialstore.locktimeoutms diff.*.algorithm diff.*.binary diff.*.cachetextconv diff.*.trustexitcode
        diff.algorithm diff.autorefreshindex diff.colormoved diff.colormovedws diff.context diff.dirstat
        diff.ignoresubmodules diff.indentheuristic diff.interhunkcontext diff.mnemonicprefix diff.noprefix
        diff.relative diff.renamelimit diff.renames diff.statgraphwidth diff.statnamewidth diff.submodule
        diff.suppressblankempty diff.trustexitcode diff.wserrorhighlight difftool.guidefault difftool.prompt
        difftool.trustexitcode extensions.noop extensions.preciousobjects extensions.relativeworktrees
        extensions.worktreeconfig fastimport.unpacklimit feature.experimental feature.manyfiles fetch.all
        fetch.bundlecreationtoken fetch.followremotehead fetch.fsckobjects fetch.negotiationalgorithm
        fetch.output fetch.parallel fetch.prune fetch.prunetags fetch.recursesubmodules fetch.showforcedupdates
        fetch.unpacklimit fetch.writecommitgraph filter.*.required format.coverfromdescription
        format.coverletter format.encodeemailheaders format.filenamemaxlength format.forceinbodyfrom
        format.mboxrd format.noprefix format.numbered format.signoff format.suffix format.thread
        format.useautobase fsmonitor.allowremote gc.*.reflogexpire gc.*.reflogexpireunreachable
        gc.aggressivedepth gc.aggressivewindow gc.auto gc.autodetach gc.autopacklimit gc.bigpackthreshold
        gc.cruftpacks gc.logexpiry gc.maxcruftsize gc.packrefs gc.pruneexpire gc.reflogexpire
        gc.reflogexpireunreachable gc.repackfilter gc.rerereresolved gc.rerereunresolved gc.worktreepruneexpire
        gc.writecommitgraph gitcvs.allbinary gitcvs.dbtablenameprefix gitcvs.enabled gitcvs.usecrlfattr
        gitweb.avatar gitweb.blame gitweb.grep gitweb.highlight gitweb.patches gitweb.pickaxe
        gitweb.showsizes gitweb.snapshot gpg.mintrustlevel grep.column grep.extendedregexp
        grep.fallbacktonoindex grep.fullname grep.linenumber grep.patterntype grep.threads gui.gcwarning
        gui.blamehistoryctx gui.commitmsgwidth gui.copyblamethreshold gui.diffcontext gui.displayuntracked
        gui.encoding gui.fastcopyblame gui.matchtrackingbranch gui.pruneduringfetch gui.spellingdictionary
        gui.trustmtime guitool.*.confirm guitool.*.needsfile guitool.*.noconsole guitool.*.norescan
        guitool.*.revunmerged help.autocorrect help.format hook.*.jobs hook.*.parallel hook.jobs http.delegation
        http.emptyauth http.followredirects http.keepalivecount http.keepaliveidle http.keepaliveinterval
        http.lowspeedlimit http.lowspeedtime http.maxrequests http.maxretries http.maxretrytime http.minsessions
        http.noepsv http.postbuffer http.proactiveauth http.proxyauthmethod http.proxysslcertpasswordprotected
        http.retryafter http.savecookies http.schannelcheckrevoke http.schannelusesslcainfo http.sslbackend
        http.sslcertpasswordprotected http.sslcerttype http.sslcipherlist http.ssltry http.sslverify
        http.sslversion http.*.lowspeedlimit http.*.lowspeedtime http.*.postbuffer http.*.sslverify
        i18n.commitencoding i18n.logoutputencoding imap.authmethod imap.port imap.preformattedhtml
        imap.sslverify index.recordendofindexentries index.recordoffsettable index.skiphash index.sparse
        index.threads index.version init.defaultobjectformat init.defaultrefformat
        init.defaultsubmodulepathconfig instaweb.local instaweb.port interactive.singlekey lfs.*.access
        lfs.*.locksverify lfs.concurrenttransfers lfs.locksverify lfs.repositoryformatversion log.abbrevcommit
        log.decorate log.diffmerges log.follow log.graphcolors log.graphindent log.initialdecorationset
        log.mailmap log.showroot log.showsignature lsrefs.unborn mailinfo.scissors maintenance.*.auto
        maintenance.*.batchsize maintenance.*.enabled maintenance.*.schedule maintenance.*.splitfactor
        maintenance.auto maintenance.autodetach maintenance.strategy merge.*.recursive merge.autostash
        merge.branchdesc merge.conflictstyle merge.defaulttoupstream merge.directoryrenames merge.ff merge.log
        merge.renamelimit merge.renames merge.renormalize merge.stat merge.verbosity merge.verifysignatures
        mergetool.*.hasoutput mergetool.*.hideresolved mergetool.*.trustexitcode mergetool.*.useautomerge
        mergetool.guidefault mergetool.hideresolved mergetool.keepbackup mergetool.keeptemporaries
        mergetool.prompt mergetool.writetotemp notes.*.mergestrategy notes.mergestrategy notes.rewrite.*
        notes.rewritemode pack.allowpackreuse pack.compression pack.deltacachelimit pack.deltacachesize
        pack.depth pack.indexversion pack.packsizelimit pack.readreverseindex pack.threads
        pack.usebitmapboundarytraversal pack.usebitmaps pack.usepathwalk pack.usesparse pack.window
        pack.windowmemory pack.writebitmaphashcache pack.writebitmaplookuptable pack.writereverseindex
        promisor.advertise promisor.checkfields promisor.quiet promisor.sendfields promisor.storefields
        protocol.file.allow protocol.git.allow protocol.http.allow protocol.https.allow protocol.ssh.allow
        protocol.version pull.autostash pull.ff pull.rebase push.autosetupremote push.default push.followtags
        push.gpgsign push.negotiate push.recursesubmodules push.usebitmaps push.useforceifincludes
        rebase.abbreviatecommands rebase.autosquash rebase.autostash rebase.backend rebase.forkpoint
        rebase.maxlabellength rebase.missingcommitscheck rebase.rebasemerges rebase.reschedulefailedexec
        rebase.stat rebase.updaterefs receive.advertiseatomic receive.advertisepushoptions receive.autogc
        receive.certnonceslop receive.denycurrentbranch receive.denydeletecurrent receive.denydeletes
        receive.denynonfastforwards receive.fsckobjects receive.keepalive receive.maxinputsize
        receive.shallowupdate receive.unpacklimit receive.updateserverinfo reftable.blocksize
        reftable.geometricfactor reftable.indexobjects reftable.locktimeout reftable.restartinterval
        remote.*.followremotehead remote.*.mirror remote.*.promisor remote.*.proxyauthmethod remote.*.prune
        remote.*.prunetags remote.*.skipdefaultupdate remote.*.skipfetchall repack.cruftdepth
        repack.cruftthreads repack.cruftwindow repack.cruftwindowmemory repack.midxmustcontaincruft
        repack.midxnewlayerthreshold repack.midxsplitfactor repack.packkeptobjects repack.updateserverinfo
        repack.usedeltabaseoffset repack.usedeltaislands repack.writebitmaps replay.refaction rerere.autoupdate
        rerere.enabled revert.reference safe.barerepository sendemail.aliasfiletype sendemail.annotate
        sendemail.chainreplyto sendemail.confirm sendemail.forbidsendmailvariables sendemail.identity
        sendemail.mailmap sendemail.multiedit sendemail.outlookidfix sendemail.signedoffbycc
        sendemail.smtpbatchsize sendemail.smtpdomain sendemail.smtpencryption sendemail.smtprelogindelay
        sendemail.smtpserverport sendemail.suppresscc sendemail.suppressfrom sendemail.thread
        sendemail.transferencoding sendemail.useimaponly sendemail.validate sendemail.xmailer
        sideband.*.allowcontrolcharacters sideband.allowcontrolcharacters sparse.expectfilesoutsideofpatterns
        splitindex.maxpercentchange splitindex.sharedindexexpire ssh.variant stash.index
        stash.showincludeuntracked stash.showpatch stash.showstat status.aheadbehind status.branch
        status.displaycommentprefix status.relativepaths status.renamelimit status.renames status.short
        status.showstash status.showuntrackedfiles status.submodulesummary submodule.*.active
        submodule.*.fetchrecursesubmodules submodule.*.ignore submodule.*.shallow
        submodule.alternateerrorstrategy submodule.alternatelocation submodule.fetchjobs
        submodule.propagatebranches submodule.recurse tag.forcesignannotated tag.gpgsign tag.sort tar.umask
        trace2.configparams trace2.destinationdebug trace2.envvars trace2.eventbrief trace2.eventnesting
        trace2.maxfiles trace2.normalbrief trace2.perfbrief
        trailer.*.ifexists trailer.*.ifmissing trailer.*.where trailer.ifexists trailer.ifmissing trailer.where
        transfer.advertiseobjectinfo transfer.advertisesid transfer.bundleuri transfer.credentialsinurl
        transfer.fsckobjects transfer.unpacklimit uploadarchive.allowunreachable uploadpack.allowanysha1inwant
        uploadpack.allowfilter uploadpack.allowreachablesha1inwant uploadpack.allowrefinwant
        uploadpack.allowtipsha1inwant uploadpack.keepalive uploadpackfilter.*.allow uploadpackfilter.allow
        uploadpackfilter.tree.maxdepth user.useconfigonly versionsort.prereleasesuffix versionsort.suffix
        worktree.guessremote worktree.userelativepaths",
    ),
    (
        Values::Name,
        "attr.tree bitmappseudomerge.*.pattern blame.date branch.*.gh-merge-base branch.*.github-pr-owner-number
        branch.*.merge branch.*.vscode-merge-base core.notesref format.commitlistformat format.notes
        format.pretty gui.newbranchtemplate http.useragent http.version imap.folder imap.user init.defaultbranch
        lfs.fetchexclude lfs.fetchinclude log.date log.excludedecoration mailmap.blob merge.suppressdest
        notes.displayref notes.rewriteref pack.island pack.islandcore pack.preferbitmaptips receive.hiderefs
        receive.procreceiverefs remote.*.advertisedas remote.*.fetch remote.*.gh-resolved
        remote.*.negotiationinclude remote.*.negotiationrestrict remote.*.partialclonefilter remote.*.push
        safe.directory sendemail.imapsentfolder sendemail.mailmap.blob status.comparebranches submodule.*.branch
        submodule.active transfer.hiderefs uploadpack.hiderefs user.signingkey",
    ),
    (
        Values::Url,
        "branch.*.pushremote branch.*.remote checkout.defaultremote clone.defaultremotename
        extensions.partialclone fetch.bundleuri remote.*.pushurl remote.*.url remote.pushdefault submodule.*.url",
    ),
    (
        Values::Text,
        "author.email author.name branch.*.description committer.email committer.name credential.*.username
        credential.username diff.*.wordregex diff.*.xfuncname diff.dstprefix diff.srcprefix diff.wordregex
        format.attach format.cc format.from format.headers format.signature format.subjectprefix format.to
        gitcvs.commitmsgannotation gitcvs.dbpass gitcvs.dbuser gitweb.category gitweb.description gitweb.owner
        gitweb.url guitool.*.argprompt guitool.*.prompt guitool.*.revprompt guitool.*.title http.*.extraheader
        http.extraheader imap.pass merge.*.name pretty.* push.pushoption receive.certnonceseed
        remote.*.serveroption sendemail.bcc sendemail.cc sendemail.envelopesender sendemail.from
        sendemail.smtppass sendemail.smtpuser sendemail.to trailer.*.key trailer.separators user.email user.name",
    ),
    (Values::Urls, "core.alternaterefsprefixes remotes.* showbranch.default"),
    (Values::OneLineFormat, "rebase.instructionformat"),
    (Values::PlainAlias, "alias.* alias.*.command"),
    (Values::Rewritten, "url.*.insteadof url.*.pushinsteadof"),
    // Any other value of these names a program.
    (SWITCH, "core.fsmonitor pager.*"),
    (Values::OneOf(&[""]), "credential.helper credential.*.helper"),
    (Values::OneOf(&["", "cat"]), "core.pager"),
    (Values::OneOf(&["true"]), "merge.*.driver"),
    (Values::OneOf(&["never"]), "protocol.allow protocol.*.allow"),
    (Values::OneOf(&["checkout", "merge", "none", "rebase"]), "submodule.*.update"),
    (Values::OneOf(&["octopus", "ort", "ours", "recursive", "resolve", "subtree"]), "pull.octopus pull.twohead"),
    (Values::OneOf(&["--ff", "--ff-only", "--log", "--no-commit", "--no-edit", "--no-ff", "--squash"]), "branch.*.mergeoptions"),
    (Values::OneOf(&["git-lfs clean -- %f"]), "filter.lfs.clean"),
    (Values::OneOf(&["git-lfs smudge -- %f", "git-lfs smudge --skip -- %f"]), "filter.lfs.smudge"),
    (Values::OneOf(&["git-lfs filter-process", "git-lfs filter-process --skip"]), "filter.lfs.process"),
    // And of these, a file or something else that git would act on.
    (Values::OneOf(&["error", "ignore", "warn"]), "fsck.* fetch.fsck.* receive.fsck.*"),
    (Values::OneOf(&["openpgp", "ssh", "x509"]), "gpg.format"),
    (Values::OneOf(&["sha1", "sha256"]), "extensions.compatobjectformat extensions.objectformat"),
    (Values::OneOf(&["files", "reftable"]), "extensions.refstorage"),
    (Values::OneOf(&["--tags", "--no-tags"]), "remote.*.tagopt"),
    (Values::OneOf(&["auto", "#", ";", "@", "!", "$", "%", "^", "&", "|", ":", "//"]), "core.commentchar core.commentstring"),
];

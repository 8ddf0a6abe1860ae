package catalog

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"

	"golang.org/x/sync/errgroup"
)

const (
	maxFiles = 250_000
	// maxWorkers bounds the memory for the documents that are parsed at once.
	maxWorkers = 4
)

// folderFile is a file on disk, with its name in the catalog.
type folderFile struct{ name, path string }

// readFolder reads a folder or a single file. It compares content, since a copy can keep a file's size and time.
func readFolder(ctx context.Context, folder, known string, p *parser) (map[string]*part, string, error) {
	files, err := listFolder(ctx, folder, p)
	if err != nil {
		return nil, "", err
	}
	if known != "" {
		if _, digest, err := readFiles(ctx, files, nil); err != nil || digest == known {
			return nil, digest, err
		}
	}
	return readFiles(ctx, files, p)
}

// readFiles only computes the digest if p is nil.
func readFiles(ctx context.Context, files []folderFile, p *parser) (map[string]*part, string, error) {
	parts, sums := make([]*part, len(files)), make([][]byte, len(files))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxWorkers))
	for i, file := range files {
		group.Go(func() (err error) {
			content, sum := &lazyFile{path: file.path}, sha256.New()
			defer content.close()
			if p != nil {
				if parts[i], err = p.parse(groupCtx, file.name, io.TeeReader(content, sum)); err != nil {
					return err
				}
			}
			if _, err := io.Copy(sum, &contextReader{groupCtx, content}); err != nil {
				fmt.Fprint(sum, err)
			}
			sums[i] = sum.Sum(nil)
			return groupCtx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, "", err
	}
	byName, digest := make(map[string]*part, len(files)), sha256.New()
	for i, file := range files {
		byName[file.name] = parts[i]
		fmt.Fprintf(digest, "%q %x\n", file.name, sums[i])
	}
	return byName, fmt.Sprintf("sha256:%x", digest.Sum(nil)), nil
}

// lazyFile opens on the first read, so that a file that cannot be opened is a broken file like any other.
type lazyFile struct {
	path string
	file *os.File
}

func (f *lazyFile) Read(p []byte) (n int, err error) {
	if f.file == nil {
		f.file, err = os.Open(f.path)
	}
	if err == nil {
		n, err = f.file.Read(p)
	}
	if failed, isPathError := errors.AsType[*fs.PathError](err); isPathError {
		err = fmt.Errorf("cannot be read: %w", failed.Err)
	}
	return n, err
}

func (f *lazyFile) close() {
	if f.file != nil {
		_ = f.file.Close() // nothing was written
	}
}

// lister finds the files that no .indexignore excludes.
type lister struct {
	parser  *parser
	rules   ignoreRules
	entered map[string]bool
	files   []folderFile
	// links lead to folders. They are followed last, so that a folder is listed under its own name if it has one.
	links []folderFile
	seen  int
}

func listFolder(ctx context.Context, folder string, p *parser) ([]folderFile, error) {
	info, err := os.Stat(folder)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no folder %.200q; for an image write oci://REGISTRY/REPOSITORY:TAG", folder)
	case err != nil:
		return nil, err
	case !info.IsDir():
		return []folderFile{{filepath.Base(folder), folder}}, nil
	}
	l := &lister{parser: p, rules: ignoreRules{}, entered: map[string]bool{}, links: []folderFile{{"", folder}}}
	for i := 0; i < len(l.links); i++ {
		// Resolving a link once gives a consistent view of a folder that is replaced by changing the link.
		resolved, err := filepath.EvalSymlinks(l.links[i].path)
		if err == nil {
			resolved, err = filepath.Abs(resolved)
		}
		if err == nil {
			err = l.list(ctx, folderFile{l.links[i].name, resolved})
		}
		if err != nil {
			return nil, err
		}
	}
	return l.files, nil
}

func (l *lister) list(ctx context.Context, folder folderFile) error {
	if l.entered[folder.path] {
		return nil
	}
	l.entered[folder.path] = true
	entries, err := os.ReadDir(folder.path)
	if l.seen += len(entries); l.seen > maxFiles {
		return unusable("the folder has more than the limit of %d files; name only the catalog's folder", maxFiles)
	}
	if err != nil && folder.name == "" {
		return err
	} else if err != nil {
		l.add(folder) // reading it fails too, and gives the warning
		return nil
	}
	if err := l.addRules(ctx, folder); err != nil {
		return err
	}
	for _, entry := range entries {
		file := folderFile{path.Join(folder.name, entry.Name()), filepath.Join(folder.path, entry.Name())}
		switch info, err := os.Stat(file.path); {
		case isPrivate(entry.Name()):
		case err != nil || info.Mode().IsRegular():
			l.add(file)
		case entry.IsDir():
			if err := l.list(ctx, file); err != nil {
				return err
			}
		case info.IsDir():
			l.links = append(l.links, file)
		}
	}
	return ctx.Err()
}

func (l *lister) add(file folderFile) {
	if !l.rules.exclude(file.name) {
		l.files = append(l.files, file)
	}
}

func (l *lister) addRules(ctx context.Context, folder folderFile) error {
	name, content := path.Join(folder.name, ignoreFile), &lazyFile{path: filepath.Join(folder.path, ignoreFile)}
	defer content.close()
	if info, err := os.Stat(content.path); err == nil && info.Mode().IsRegular() {
		file, err := l.parser.parse(ctx, name, content)
		if err != nil {
			return err
		}
		l.rules.add(name, file)
	}
	return nil
}

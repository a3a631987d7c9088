package srproto

import (
	"encoding/base64"
	"fmt"
	"strings"

	syntax "github.com/emicklei/proto"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
)

// indexOf returns the place of a message in a schema: its position among the messages at each level of nesting.
func indexOf(fullName, schema string) ([]int, error) {
	file, err := outline(schema)
	if err != nil {
		return nil, err
	}
	if index := find(fullName, file.GetPackage(), file.GetMessageType()); index != nil {
		return index, nil
	}
	return nil, fmt.Errorf("it declares no message %s", fullName)
}

func find(fullName, scope string, messages []*descriptorpb.DescriptorProto) []int {
	for i, m := range messages {
		name := strings.TrimPrefix(scope+"."+m.GetName(), ".")
		if name == fullName {
			return []int{i}
		}
		if within := find(fullName, name, m.GetNestedType()); within != nil {
			return append([]int{i}, within...)
		}
	}
	return nil
}

// outline returns a schema's package and the names of its messages. A schema is the text of a .proto file or, as some
// clients register it, a descriptor in base64.
func outline(schema string) (*descriptorpb.FileDescriptorProto, error) {
	file := &descriptorpb.FileDescriptorProto{}
	if serialized, err := base64.StdEncoding.DecodeString(schema); err == nil {
		return file, proto.Unmarshal(serialized, file)
	}
	text, err := syntax.NewParser(strings.NewReader(schema)).Parse()
	if err != nil {
		return nil, err
	}
	syntax.Walk(text, syntax.WithPackage(func(p *syntax.Package) { file.Package = &p.Name }))
	file.MessageType = messages(text.Elements)
	return file, nil
}

func messages(elements []syntax.Visitee) (found []*descriptorpb.DescriptorProto) {
	for _, element := range elements {
		if m, ok := element.(*syntax.Message); ok && !m.IsExtend {
			found = append(found, &descriptorpb.DescriptorProto{Name: &m.Name, NestedType: messages(m.Elements)})
		}
	}
	return found
}

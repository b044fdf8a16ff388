// Sends each pod event to Kafka as a CloudEvent. Arguments: bootstrap and topic.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/IBM/sarama"
	"github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func items(holder map[string]any, name string) []any {
	list, _ := holder[name].([]any)
	return list
}

// As the informer's transform, it also keeps what it removes out of the cache.
func redact(object any) (any, error) {
	if pod, ok := object.(*unstructured.Unstructured); ok {
		unstructured.RemoveNestedField(pod.Object, "metadata", "managedFields")
		unstructured.RemoveNestedField(pod.Object,
			"metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
		spec, _ := pod.Object["spec"].(map[string]any)
		for _, list := range []string{"containers", "initContainers", "ephemeralContainers"} {
			for _, container := range items(spec, list) {
				for _, variable := range items(container.(map[string]any), "env") {
					delete(variable.(map[string]any), "value")
				}
			}
		}
	}
	return object, nil
}

func newProducer(bootstrap string) sarama.AsyncProducer {
	config := sarama.NewConfig()
	config.Version = sarama.V3_6_0_0
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Compression = sarama.CompressionLZ4
	config.Producer.Flush.Frequency = 250 * time.Millisecond
	config.Producer.Flush.Bytes = 900_000
	producer, err := sarama.NewAsyncProducer([]string{bootstrap}, config)
	must(err)
	go func() { log.Fatal(<-producer.Errors()) }()
	return producer
}

func main() {
	ctx := context.Background()
	producer, topic := newProducer(os.Args[1]), os.Args[2]
	send := func(verb string, object any) {
		if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = missed.Obj
		}
		pod := object.(*unstructured.Unstructured)
		key := "default/pods/" + pod.GetNamespace() + "/" + pod.GetName()
		e := event.New()
		e.SetID(string(pod.GetUID()) + "-" + pod.GetResourceVersion() + "-" + verb)
		e.SetSource("/clusters/default")
		e.SetType("dev.streamer.resource." + verb + ".v1")
		e.SetSubject(key)
		e.SetTime(time.Now())
		e.SetExtension("apiversion", pod.GetAPIVersion())
		e.SetExtension("kind", pod.GetKind())
		e.SetExtension("namespace", pod.GetNamespace())
		e.SetExtension("name", pod.GetName())
		must(e.SetData(event.ApplicationJSON, pod.Object))
		message := &sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(key)}
		must(kafka_sarama.WriteProducerMessage(ctx, binding.ToMessage(&e), message))
		producer.Input() <- message
	}

	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	must(err)
	config.QPS = -1
	pods := dynamic.NewForConfigOrDie(config).Resource(schema.GroupVersionResource{Version: "v1", Resource: "pods"})
	// What dynamicinformer builds, without linking every typed client.
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options meta.ListOptions) (runtime.Object, error) {
			return pods.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options meta.ListOptions) (watch.Interface, error) {
			return pods.Watch(ctx, options)
		},
	}, &unstructured.Unstructured{}, 0, cache.Indexers{})
	must(informer.SetTransform(redact))
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { send("added", object) },
		UpdateFunc: func(_, object any) { send("updated", object) },
		DeleteFunc: func(object any) { send("deleted", object) },
	})
	must(err)
	informer.RunWithContext(ctx)
}
